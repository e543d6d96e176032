package keyfetch

import (
	"testing"

	"github.com/tarn/tarn/abe"
)

func TestAKeyReplacesOnlyAnEarlierCopyOfItself(t *testing.T) {
	old := abe.KeySummary{Kind: abe.KindPublicKey, Notes: abe.Notes{Holder: "Zo\u00eb", Revision: 2}}
	for name, test := range map[string]struct {
		change func(*abe.KeySummary)
		want   bool
	}{
		"newer":             {func(k *abe.KeySummary) { k.Revision++ }, true},
		"another spelling":  {func(k *abe.KeySummary) { k.Holder = "Zoe\u0308" }, true},
		"older":             {func(k *abe.KeySummary) { k.Revision-- }, false},
		"another holder":    {func(k *abe.KeySummary) { k.Holder = "bob" }, false},
		"another authority": {func(k *abe.KeySummary) { k.Authority[0]++ }, false},
		"another kind":      {func(k *abe.KeySummary) { k.Kind = abe.KindUserKey }, false},
		"a slice":           {func(k *abe.KeySummary) { k.Scope = "Role::Medic" }, false},
	} {
		k := old
		if test.change(&k); Replaces(k, old) != test.want {
			t.Errorf("%s: replaces is %v", name, !test.want)
		}
	}
}
