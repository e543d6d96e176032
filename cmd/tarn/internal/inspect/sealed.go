package inspect

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"sort"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/schemes"
)

func (s *Section) addInfo(info abe.Info) {
	s.add("scheme", "%v, %s", info.Scheme, info.Protection())
	s.add("authority", "%v", info.Authority)
	s.add("epoch", "%d", info.Epoch)
}

func (s *Section) addHeader(h *abe.Header) {
	s.addInfo(h.Info)
	s.add("header", "%d bytes, of which %d are the encapsulation", len(h.Bytes()), len(h.Encapsulation()))
}

const unverified = " (not checked here: only a key that opens it can tell that it is genuine)"

func sealedObject(r io.Reader) ([]Section, error) {
	h, err := abe.ReadHeader(r)
	if err != nil {
		return nil, err
	}
	s := Section{Title: h.Kind.String() + unverified}
	s.addHeader(h)
	if h.Kind == abe.KindSignedObject {
		s.add("signed", "%v", h.Binding)
	}
	body, err := io.Copy(io.Discard, r)
	if err != nil {
		return []Section{s}, err
	}
	// Sealing adds less than a mebibyte and a thousandth, which bounds the search.
	size := int64(len(h.Bytes())) + body
	least := max(0, body-body/1000-1<<20)
	content := least + int64(sort.Search(int(body-least), func(i int) bool { return h.ObjectSize(least+int64(i)) >= size }))
	if h.ObjectSize(content) != size {
		return []Section{s}, fmt.Errorf("%w: no object with this header has %d bytes", abe.ErrDamaged, size)
	}
	s.add("content", "%s, and %d with all that sealing adds", count(content, "byte"), size)
	return []Section{s}, nil
}

func signedFile(r io.Reader) ([]Section, error) {
	h, err := abe.ReadHeader(r)
	if err != nil {
		return nil, err
	}
	s := Section{Title: h.Kind.String() + ` (not checked here: "tarn verify" does that)`}
	s.add("signed", "%v", h.Binding)
	rest, err := io.Copy(io.Discard, r)
	content := int64(len(h.Bytes())) + rest - h.ObjectSize(0)
	if err == nil && content < 0 {
		err = fmt.Errorf("%w: it is cut short", abe.ErrDamaged)
	}
	if err == nil {
		s.add("content", "%s, which anyone can read", count(content, "byte"))
	}
	return []Section{s}, err
}

// series explains a header, or a file of readings. The error is its first damage.
func series(r io.Reader) (sections []Section, damage error) {
	const maxShown = 100
	type tally struct {
		header            *abe.Header
		readings, content int64
	}
	var shown []*tally
	byID, total := map[abe.SeriesID]*tally{}, 0
	for record, err := range abe.Records(r) {
		if err != nil {
			damage = cmp.Or(damage, err)
		} else if h, err := abe.ReadHeader(bytes.NewReader(record)); err == nil {
			if total++; total <= maxShown {
				t := &tally{header: h}
				shown, byID[h.SeriesID()] = append(shown, t), t
			}
		} else if t := byID[abe.SeriesID(record)]; t != nil {
			t.readings++
			t.content += int64(len(record) - abe.ReadingOverhead)
		}
	}
	for _, t := range shown {
		s := Section{Title: fmt.Sprintf("series %v%s", t.header.SeriesID(), unverified)}
		s.addHeader(t.header)
		s.add("readings", "%d, with %s of content", t.readings, count(t.content, "byte"))
		sections = append(sections, s)
	}
	if total > maxShown {
		sections = append(sections, Section{Title: fmt.Sprintf("and %d more series", total-maxShown)})
	}
	return sections, damage
}

func sealingKey(data []byte) ([]Section, error) {
	summary, err := abe.InspectKey(data)
	if err != nil {
		return nil, err
	}
	s := Section{Title: summary.Kind.String() + " for sealed objects"}
	if summary.Kind != abe.KindPublicKey {
		s.Title += " (SECRET)"
	}
	s.addInfo(summary.Info)
	if summary.Holder != "" {
		s.add("holder", "%q", summary.Holder)
	}
	if summary.Scope != "" {
		s.add("made for", "%s", summary.Scope)
	}
	s.add("revision", "%d", summary.Revision)
	if !summary.Expires.IsZero() {
		s.addExpiry(summary.Expires)
	}
	s.add("size", "%d bytes", len(data))
	s.add("fingerprint", "%v", summary.Fingerprint)

	file, err := abe.ParseKeyFile(data, schemes.All()...)
	if err != nil {
		return []Section{s}, err
	}
	if described, ok := file.Key.(fmt.Stringer); ok {
		s.add("key", "%v", described)
	}
	if editor, ok := file.Key.(abe.Editor); ok {
		s.addStructure(editor.Structure())
	}
	return []Section{s}, nil
}
