package covercrypt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/internal/test/vectors"
)

type recordedStep struct {
	Op            string
	Refused       bool
	MSK, MPK, USK vectors.Hex
	Opens         [][]bool
}

type recordedScenario struct {
	Name  string
	Steps []recordedStep
}

func recordedScenarios(t *testing.T) []recordedScenario {
	t.Helper()
	var file struct{ Scenarios []recordedScenario }
	vectors.Recorded(t, "abe/covercrypt-15-lifecycle.json", &file)
	return file.Scenarios
}

// corrections holds, by scenario and step, the right outcome wherever the
// reference's is one of its six defects.
var corrections = map[string]map[int]string{
	// A new attribute takes the id of a live one, and so its keys.
	"delete then add: identifier reuse": {4: "[[false]]"},
	// Old revisions are overlooked unless every right has as many.
	"rekey part of the key, refresh keeping old": {4: "[[true]]", 5: "[[true true]]"},
	// A rekey enables a disabled attribute again.
	"disable, then rekey": {7: "refused [[true]]"},
	// A refresh keeps a pruned secret.
	"prune then refresh keeping old": {5: "[[false]]", 6: "refused [[false]]"},
	// A refresh fails on a key with a deleted right.
	"delete attribute, refresh": {5: "[[false true]]"},
	// In a key policy, the last value named of a dimension wins.
	"two attributes of one dimension in a clause": {1: "refused []", 2: "[]", 3: "[]", 4: "refused []", 5: "refused []"},
}

// A run repeats the reference's operations on an authority imported from it.
type run struct {
	m      *MasterKey
	keys   []*UserKey
	sealed []abe.Encapsulation
}

func (r *run) do(step recordedStep) (err error) {
	verb, rest, _ := strings.Cut(step.Op, " ")
	words := strings.Fields(rest)
	var a policy.Attribute
	if len(words) >= 2 {
		a = policy.Attribute{Dimension: words[0], Value: words[1]}
	}
	var n int
	_, _ = fmt.Sscan(rest, &n) // only refresh and recaps have a number

	switch verb {
	case "setup":
		r.m = imported[*MasterKey](step.MSK, ImportOptions{})
	case "key":
		return r.issue(rest)
	case "enc":
		return r.seal(byPolicy(rest))
	case "recaps":
		_, to, err := r.m.Recover(r.sealed[n].Ciphertext, abe.Address{})
		if err != nil {
			return err
		}
		return r.seal(to)
	case "refresh":
		key, err := Cosmian15.Refresh(r.m, r.keys[n], RefreshOptions{DropOld: words[1] != "keep", TrustMAC: true})
		if err != nil {
			return err
		}
		r.keys[n] = exchanged(Cosmian15, key)
	case "rekey":
		return r.m.Rotate(byPolicy(rest))
	case "prune":
		return r.m.prune(r.m.epoch, byPolicy(rest))
	case "add":
		return r.m.SetStructure(must.Get(r.m.structure.Add(a, "")))
	case "rename":
		return r.m.SetStructure(must.Get(r.m.structure.Rename(a, words[2])))
	case "disable":
		return r.m.SetStructure(must.Get(r.m.structure.Disable(a)))
	case "del":
		return r.m.SetStructure(must.Get(r.m.structure.Delete(a)))
	default:
		panic("unknown operation " + step.Op)
	}
	return nil
}

// issue makes a key as the reference does: with only the newest secrets, with a
// MAC, and to nobody by name.
func (r *run) issue(p string) error {
	key, err := r.m.Issue(abe.Grant{Holder: "new", Address: byPolicy(p), Since: r.m.epoch})
	if err == nil {
		r.keys = append(r.keys, must.Get(Cosmian15.Certify(r.m, key.(*UserKey))))
		r.m.named["new"].name = ""
		delete(r.m.named, "new")
	}
	return err
}

func (r *run) seal(to abe.Address) error {
	ciphertext, m, err := Cosmian15.Encrypt(LayerBare, must.Get(r.m.Public()).(*PublicKey), to.Policy, nil, nil)
	if err == nil {
		r.sealed = append(r.sealed, abe.Encapsulation{Ciphertext: ciphertext, Secret: m.Secret})
	}
	return err
}

func (r *run) opens() [][]bool {
	matrix := make([][]bool, len(r.keys))
	for k, key := range r.keys {
		for _, e := range r.sealed {
			matrix[k] = append(matrix[k], opens(key, e))
		}
	}
	return matrix
}

func outcome(refused bool, opens [][]bool) string {
	if refused {
		return fmt.Sprint("refused ", opens)
	}
	return fmt.Sprint(opens)
}

func TestReferenceScenariosWithoutItsDefects(t *testing.T) {
	tier.Slow(t)
	for _, s := range recordedScenarios(t) {
		t.Run(s.Name, func(t *testing.T) {
			var r run
			for i, step := range s.Steps {
				err := r.do(step)
				r.m = stored(r.m)
				want, corrected := corrections[s.Name][i]
				if !corrected {
					want = outcome(step.Refused, step.Opens)
				}
				if got := outcome(err != nil, r.opens()); got != want {
					t.Fatalf("step %d, %s: got %s (%v), want %s", i, step.Op, got, err, want)
				}
			}
		})
	}
}

// The reference's own refreshed keys follow from its earlier keys and its master
// key, MAC included, except where it has a defect.
func TestRefreshReproducesTheReferenceKeys(t *testing.T) {
	compared := 0
	for _, s := range recordedScenarios(t) {
		var msk, usk []byte
		for i, step := range s.Steps {
			if step.MSK != nil {
				msk = step.MSK
			}
			if strings.HasPrefix(step.Op, "refresh 0") && !step.Refused {
				m, old := imported[*MasterKey](msk, ImportOptions{}), imported[*UserKey](usk, ImportOptions{})
				options := RefreshOptions{DropOld: !strings.HasSuffix(step.Op, "keep"), TrustMAC: strings.HasPrefix(s.Name, "prune")}
				got := must.Get(Cosmian15.Export(must.Get(Cosmian15.Refresh(m, old, options))))
				if same := string(got) == string(step.USK); same == strings.HasPrefix(s.Name, "prune") {
					t.Errorf("%s, step %d: the same as the reference's is %t", s.Name, i, same)
				}
				compared++
			}
			if step.USK != nil {
				usk = step.USK
			}
		}
	}
	if compared != 6 {
		t.Errorf("compared %d keys, want 6", compared)
	}
}

// Some defects leave their mark in the reference's keys.
func TestImportDoesNotInheritDefects(t *testing.T) {
	marks := map[string]int{}
	for _, s := range recordedScenarios(t) {
		for _, step := range s.Steps {
			switch {
			case strings.HasSuffix(s.Name, "identifier reuse") && step.Op == "add D N":
				for _, data := range [][]byte{step.MSK, step.MPK} {
					_, _, err := ImportCosmian(data, ImportOptions{})
					must.Fail(t, err, "have the same id")
				}
			case strings.HasPrefix(s.Name, "disable") && step.Op == "rekey D::A":
				for _, public := range []abe.PublicKey{imported[*PublicKey](step.MPK, ImportOptions{}), must.Get(imported[*MasterKey](step.MSK, ImportOptions{}).Public())} {
					_, err := public.Encapsulate(byPolicy("D::A"))
					must.Fail(t, err, "disabled")
				}
			default:
				continue
			}
			marks[s.Name]++
		}
	}
	if len(marks) != 2 {
		t.Errorf("checked %v, want two scenarios", marks)
	}
}
