package policy

import (
	"reflect"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestCosmiansSpecificationKeepsItsOrder(t *testing.T) {
	got := must.Get(ParseStructure([]byte(`{"Rank::<": ["Low", "High::+"], "Team": ["Red", "Blue"]}`)))
	want := must.Get(ParseStructure([]byte(`{"dimensions": [
		{"name": "Rank", "ordered": true, "values": ["Low", "High"]}, {"name": "Team", "values": ["Red", "Blue"]}]}`)))
	if !reflect.DeepEqual(got.Dimensions(), want.Dimensions()) {
		t.Errorf("got %v", got.Dimensions())
	}
}

func TestAMarkIsNeverPartOfAName(t *testing.T) {
	for text, want := range map[string]string{
		`{"dimensions":[{"name":"Rank::<","values":["Low","High::+"]}]}`: `"ordered": true`,
		`{"dimensions":[{"name":"Rank","values":["Low","High::+"]}]}`:    `Cosmian's mark "::+"`,
		`{"Rank::+": ["Low"]}`:                   "wrongly marked",
		`{"Rank:<": ["Low"]}`:                    "wrongly marked",
		`{"Rank": ["Low::<"]}`:                   "wrongly marked",
		`{"Rank": ["Low"], "Team": []}`:          "no values",
		`{"Rank": ["Low"], "Rank::<": ["High"]}`: "Rank",
		`{"Rank": ["Low"]} {}`:                   "text follows",
	} {
		_, err := ParseStructure([]byte(text))
		must.Fail(t, err, want)
	}
}
