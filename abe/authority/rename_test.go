package authority

import (
	"bytes"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
)

var someRenames = Renames{
	{2, policy.Attribute{Dimension: "Role", Value: "Medic"}, "Doctor"},
	{3, policy.Attribute{Dimension: "Role", Value: "Pilot"}, ""},
}

func TestRenamesAdmitNobodyNew(t *testing.T) {
	for from, want := range map[string]string{
		"!Role::Medic":                 "!Role::Doctor",
		"Level::Low || !Role::Pilot":   "Level::Low",
		"Level::Low && Role::Pilot":    "",
		"Level::Medic && Role::Doctor": "Level::Medic && Role::Doctor",
	} {
		if got := someRenames.Apply(abe.Address{Policy: policy.MustParse(from)}).String(); got != want {
			t.Errorf("%s became %q", from, got)
		}
	}
	labels := abe.Address{Attributes: policy.MustParseSet("Role::Medic, Role::Pilot")}
	if got := someRenames.Apply(labels).String(); got != "Role::Doctor" {
		t.Errorf("%v became %q", labels, got)
	}
}

func FuzzRenames(f *testing.F) {
	f.Add(someRenames.append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var list Renames
		if list.UnmarshalBinary(data) == nil && !bytes.Equal(list.append(nil), data) {
			t.Error("a list has two encodings")
		}
		list.Apply(abe.Address{Policy: policy.MustParse("Role::Medic")})
	})
}
