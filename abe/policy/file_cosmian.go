package policy

import (
	"encoding/json"
	"fmt"
	"strings"
)

// The marks in a specification for Cosmian's KMS.
const orderedMark, hybridMark = "::<", "::+"

// isCosmian reports whether a file opens with a dimension's name and a list of strings.
func isCosmian(r jsonReader) bool {
	open, _ := r.Token()
	name, _ := next[string](r, "a name")
	list, _ := r.Token()
	_, notString := next[string](r, "a value")
	return open == json.Delim('{') && list == json.Delim('[') && notString == nil && !strings.EqualFold(name, "dimensions")
}

// cosmianDimensions reads {"Rank::<": ["Low", "High::+"], "Team": ["Red", "Blue"]}.
// The mark of a hybrid value is dropped: in Tarn that is a property of the whole authority.
func (r jsonReader) cosmianDimensions() (dimensions []Dimension, err error) {
	err = r.group('{', "an object", func() error {
		var d Dimension
		var err error
		d.Name, d.Ordered, err = r.markedName("a dimension's name", orderedMark)
		if err != nil {
			return err
		}
		err = r.group('[', "a list of values", func() error {
			name, _, err := r.markedName("a value in quotes", hybridMark)
			d.Values = append(d.Values, Value{Name: name})
			return err
		})
		if err == nil && len(d.Values) == 0 {
			err = fmt.Errorf("dimension %s has no values", quote(d.Name))
		}
		dimensions = append(dimensions, d)
		return err
	})
	return dimensions, err
}

// markedName refuses any other "::", since a mistyped mark would lose an order.
func (r jsonReader) markedName(what, mark string) (name string, marked bool, err error) {
	whole, err := r.name(what)
	name, marked = strings.CutSuffix(whole, mark)
	if err == nil && (strings.Contains(name, "::") || strings.HasSuffix(name, ":<") || strings.HasSuffix(name, ":+")) {
		err = fmt.Errorf("%s is wrongly marked: %q ends the name of an ordered dimension, and %q that of a hybrid value", quote(whole), orderedMark, hybridMark)
	}
	return strings.TrimSpace(name), marked, err
}

// unmarkedName is for Tarn's own form, where a mark would become a part of the name.
func (r jsonReader) unmarkedName(what string) (string, error) {
	name, err := r.name(what)
	switch squeezed := strings.ReplaceAll(name, " ", ""); {
	case strings.HasSuffix(squeezed, orderedMark):
		err = fmt.Errorf(`%s has Cosmian's mark %q, which means nothing in this form of file; remove it, and give the dimension "ordered": true`, quote(name), orderedMark)
	case strings.HasSuffix(squeezed, hybridMark):
		err = fmt.Errorf("%s has Cosmian's mark %q, which means nothing in this form of file; remove it, as Covercrypt makes every value hybrid by default", quote(name), hybridMark)
	}
	return name, err
}
