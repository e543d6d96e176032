package latte

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/crypto/lattecore"
	"github.com/tarn/tarn/internal/crypto/ntru"
	"github.com/tarn/tarn/internal/crypto/ntru/ntrutest"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// The seeded authorities are made once, as they take most of the tests' time.
var roots, norths = map[*lattecore.Set]*masterKey{}, map[*lattecore.Set]*masterKey{}

func root(set *lattecore.Set) *masterKey {
	if roots[set] == nil {
		roots[set] = must.Get(generateRoot(set, [seedSize]byte{byte(set.Number)}))
	}
	return roots[set]
}

func north(set *lattecore.Set) *masterKey {
	if norths[set] == nil {
		norths[set] = must.Get(root(set).Delegate("north")).(*masterKey)
	}
	return norths[set]
}

// sets leaves LATTE-4 to TARN_LONG. It runs the code of LATTE-3, and its bases
// take longer to make than all the others together.
func sets() []*lattecore.Set {
	return slices.DeleteFunc(slices.Clone(lattecore.Sets), func(set *lattecore.Set) bool { return set == lattecore.Latte4 && !tier.Long() })
}

// issuers returns the root of each set, and one site of each hierarchy.
func issuers() (all []*masterKey) {
	for _, set := range sets() {
		if all = append(all, root(set)); set.Hierarchical() {
			all = append(all, north(set))
		}
	}
	return all
}

// child returns an identity just below k.
func child(k *masterKey, name string) string { return append(slices.Clone(k.path), name).String() }

func issue(k abe.MasterKey, identity string) *userKey {
	return must.Get(k.Issue(abe.Grant{Address: abe.Address{Identity: identity}})).(*userKey)
}

func label(k *masterKey) string {
	return strings.TrimSuffix(fmt.Sprintf("%v-%v", k.public.set, k.path), "-")
}

// polynomials returns A_0 to A_l.
func polynomials(k *publicKey, to path) [][]int64 {
	a := [][]int64{k.h}
	for level := range to {
		a = append(a, k.hashPath(to[:level+1]))
	}
	return a
}

// whole returns a user key with its t_0.
func whole(k *userKey) ntru.Vector {
	ring := k.public.set.Ring()
	return append(ntru.Vector{ring.SubFrom(residue(ring, k.values, k.chain), k.public.hashPath(k.identity))}, k.t...)
}

// clone returns a key that a test may change.
func (k *masterKey) clone() *masterKey {
	return &masterKey{public: k.public, path: k.path, seed: k.seed, basis: k.basis, trapdoor: k.trapdoor}
}

// If this fails, stored authorities would issue second keys for their identities,
// and so leak their secret. The digests must never be changed to make it pass.
func TestOneSeedGivesTheSameKeysOnEveryPlatform(t *testing.T) {
	tier.Slow(t)
	want := map[string]string{
		"LATTE-1":       "5cfbe815414b9311909e707f",
		"LATTE-2":       "82f3f635c066edee90798edf",
		"LATTE-3":       "fe77a61146506af4e9ceb648",
		"LATTE-3-north": "a7d781179a5dfb00d3af5d99",
		"LATTE-4":       "876e370855e2636eea0fe8d0",
		"LATTE-4-north": "7c13546a5832f168f2acaa28",
	}
	for _, k := range issuers() {
		t.Run(label(k), func(t *testing.T) {
			files := [][]byte{must.Get(k.MarshalBinary())}
			for _, name := range []string{"sensor", "pump", "valve"} {
				files = append(files, must.Get(issue(k, child(k, name)).MarshalBinary()))
			}
			if got := ntrutest.Digest(files...); got != want[label(k)] {
				t.Errorf("%s has the digest %s, want %s", label(k), got, want[label(k)])
			}
		})
	}
}

func TestKeysSolveTheirEquations(t *testing.T) {
	tier.Slow(t)
	for _, k := range issuers() {
		t.Run(label(k), func(t *testing.T) {
			key, ring := issue(k, child(k, "sensor")), k.public.set.Ring()
			a := polynomials(k.public, key.identity)
			if !ntrutest.HasDeterminant(k.basis, ring.Q) {
				t.Error("the determinant is not q")
			}
			for i, row := range k.basis {
				if !ntrutest.Solves(row, a, make([]int64, ring.N), ring.Q) {
					t.Errorf("row %d is not in the lattice", i)
				}
			}
			if !ntrutest.Solves(whole(key), a, a[len(a)-1], ring.Q) {
				t.Error("the user key is no preimage of its identity")
			}
		})
	}
}

func TestKeysDoNotShowTheBasis(t *testing.T) {
	tier.Slow(t)
	sigmas := map[string]float64{
		"LATTE-1": 5513.29, "LATTE-2": 7900.24,
		"LATTE-3": 351968, "LATTE-3-north": 22559988,
		"LATTE-4": 713171, "LATTE-4-north": 65489528,
	}
	coefficients := tier.Pick(16, 128) << 10
	if tier.All() {
		coefficients = 1600 << 10
	}
	for _, k := range issuers() {
		t.Run(label(k), func(t *testing.T) {
			examine := func(issuer *masterKey) error {
				var samples []ntru.Vector
				for i := range coefficients / k.public.set.Ring().N {
					samples = append(samples, whole(issue(issuer, child(k, fmt.Sprint(i)))))
				}
				return ntrutest.Spherical(k.basis, samples, sigmas[label(k)])
			}
			if err := examine(k); err != nil {
				t.Error(err)
			}
			// Each issuer gives as many coefficients, so two can show the test's power.
			if k != root(lattecore.Latte1) && k != north(lattecore.Latte3) {
				return
			}
			for _, factor := range []float64{0.95, 1.05} {
				skewed, p := k.clone(), k.public.set.Sampling(len(k.path)+1)
				p.Sigma, p.MinWidth = factor*p.Sigma, factor*p.MinWidth
				skewed.trapdoor = must.Get(ntru.NewTrapdoor(k.basis, p))
				if examine(skewed) == nil {
					t.Errorf("a sampler of %v times the width goes unnoticed", factor)
				}
			}
		})
	}
}

func TestADelegatedBasisDoesNotShowTheRoots(t *testing.T) {
	tier.Slow(t)
	for _, set := range sets() {
		if !set.Hierarchical() {
			continue
		}
		var heads []ntru.Vector
		var tails ntru.Vector
		for _, row := range north(set).basis[:2] {
			heads, tails = append(heads, row[:2]), append(tails, row[2])
		}
		if err := ntrutest.Spherical(root(set).basis, heads, set.Sigma[1]); err != nil {
			t.Errorf("%v: %v", set, err)
		}
		if v := tails.SquaredNorm() / float64(2*set.Ring().N) / (set.Sigma[1] * set.Sigma[1]); v < 0.92 || v > 1.06 {
			t.Errorf("%v: the last column has %.3f times its variance", set, v)
		}
	}
}

func TestOnlyTheAddressedKeyOpens(t *testing.T) {
	tier.Slow(t)
	sizes := map[string]int{"LATTE-1": 6176, "LATTE-2": 12832, "LATTE-3": 9248, "LATTE-3-north": 13856, "LATTE-4": 19488, "LATTE-4-north": 29216}
	for _, k := range issuers() {
		t.Run(label(k), func(t *testing.T) {
			key, sibling := issue(k, child(k, "sensor")), issue(k, child(k, "pump"))
			for range tier.Pick(4, 20) {
				sealed := must.Get(k.public.Encapsulate(abe.Address{Identity: child(k, "sensor")}))
				if len(sealed.Ciphertext) != sizes[label(k)] || !sealed.PostQuantum {
					t.Fatalf("%d bytes, post-quantum %v", len(sealed.Ciphertext), sealed.PostQuantum)
				}
				if secret, err := key.Decapsulate(sealed.Ciphertext); !bytes.Equal(secret, sealed.Secret) {
					t.Fatalf("the key gives another secret: %v", err)
				}
				if _, err := sibling.Decapsulate(sealed.Ciphertext); !errors.Is(err, abe.ErrAccess) {
					t.Fatalf("a sibling's key gives %v", err)
				}
				// The mathematics refuses it, and no comparison of names.
				if _, ok := lattecore.Decrypt(k.public.set.Ring(), key.chain, sibling.values, sealed.Ciphertext); ok {
					t.Fatal("a sibling's key decrypts under the right name")
				}
			}
		})
	}
}

func TestSitesAreKeptApart(t *testing.T) {
	tier.Slow(t)
	top, site := root(lattecore.Latte3), north(lattecore.Latte3)
	south := must.Get(top.Delegate("south")).(*masterKey)
	sealed := must.Get(south.public.Encapsulate(abe.Address{Identity: "north/sensor"}))
	for _, key := range []*userKey{issue(south, "south/sensor"), issue(top, "north"), issue(top, "sensor")} {
		if _, err := key.Decapsulate(sealed.Ciphertext); !errors.Is(err, abe.ErrAccess) {
			t.Errorf("the key %v gives %v", key, err)
		}
	}
	for _, identity := range []string{"south/sensor", "north", "sensor", "northern/sensor"} {
		_, err := site.Issue(abe.Grant{Address: abe.Address{Identity: identity}})
		must.Fail(t, err, `only identities like "north/device"`)
	}
	impostor := south.clone()
	impostor.path = site.path
	_, err := impostor.Issue(abe.Grant{Address: abe.Address{Identity: "north/sensor"}})
	must.Fail(t, err, "does not belong to its identity")

	if site.seed == top.seed || site.seed == south.seed {
		t.Error("a site shares its seed")
	}
	// The root has delegated to south since, so it derives north afresh.
	if !bytes.Equal(must.Get(issue(top, "north/sensor").MarshalBinary()), must.Get(issue(site, "north/sensor").MarshalBinary())) {
		t.Error("the root and the site issue different keys for one identity")
	}
}

func TestKeysDependOnTheSecretSeed(t *testing.T) {
	other := *root(lattecore.Latte1)
	other.seed[31]++
	if slices.Equal(issue(&other, "sensor").t[0], issue(root(lattecore.Latte1), "sensor").t[0]) {
		t.Error("the sampler's randomness is public")
	}
}

func TestEveryPathHasItsOwnPolynomial(t *testing.T) {
	tier.Slow(t)
	k := root(lattecore.Latte3).public
	other := newPublicKey(k.set, ntru.Negate(k.h))
	seen := map[int64]bool{other.hashPath(path{"ab"})[0]: true}
	for _, p := range []path{{"ab"}, {"a", "b"}, {"b", "a"}, {"b", "b"}, {"b"}, {"a/b"}, {"ab", "c"}, {"a", "bc"}} {
		first := k.hashPath(p)[0]
		if seen[first] {
			t.Errorf("%#v repeats a polynomial", p)
		}
		seen[first] = true
	}
	k = root(lattecore.Latte1).public // which rejects one candidate in a thousand
	for i := range 20 {
		if a := k.hashPath(path{fmt.Sprint(i)}); len(a) != 1024 || slices.Max(a) >= k.set.Ring().Q {
			t.Fatal("a coefficient is missing or not below q")
		}
	}
}

func TestAChangedEncapsulationIsRefused(t *testing.T) {
	k := root(lattecore.Latte1)
	key, ciphertext := issue(k, "sensor"), must.Get(k.public.Encapsulate(abe.Address{Identity: "sensor"})).Ciphertext
	// The low bit of the last coefficient changes no decrypted bit: only
	// encrypting again shows it.
	for _, at := range []int{0, 31, 32, 34, 3103, 3104, len(ciphertext) - 1} {
		changed := slices.Clone(ciphertext)
		changed[at] ^= 1
		if secret, err := key.Decapsulate(changed); secret != nil || !errors.Is(err, abe.ErrAccess) {
			t.Errorf("byte %d changed: %v", at, err)
		}
	}
	for _, other := range [][]byte{nil, ciphertext[:3104], ciphertext[1:], append(slices.Clone(ciphertext), make([]byte, 3072)...)} {
		if _, err := key.Decapsulate(other); !errors.Is(err, abe.ErrDamaged) {
			t.Errorf("%d bytes: %v", len(other), err)
		}
	}
}

func TestBadIdentitiesAreRefused(t *testing.T) {
	tier.Slow(t)
	k := root(lattecore.Latte3)
	for identity, want := range map[string]string{
		"":                       "needs an identity",
		"a/b/c":                  "3 levels",
		"north/":                 "empty name",
		"/sensor":                "empty name",
		"north /sensor":          "space",
		"sensor\r":               "control character",
		"\ufeffsensor":           "byte-order mark",
		"caf\xe9":                "not UTF-8",
		strings.Repeat("x", 256): "limit is 255",
	} {
		_, err := k.public.Encapsulate(abe.Address{Identity: identity})
		must.Fail(t, err, want)
		_, err = k.Issue(abe.Grant{Address: abe.Address{Identity: identity}})
		must.Fail(t, err, want)
	}
	_, err := k.public.Encapsulate(abe.Address{Policy: policy.MustParse("Role::Medic")})
	must.Fail(t, err, "needs an identity")
	if flat := issue(root(lattecore.Latte1), "a/b/c").identity; len(flat) != 1 {
		t.Errorf("a flat authority split its identity into %#v", flat)
	}
}

func TestAnAccentMayBeComposedEitherWay(t *testing.T) {
	k := root(lattecore.Latte1)
	sealed := must.Get(k.public.Encapsulate(abe.Address{Identity: "cafe\u0301"}))
	if _, err := issue(k, "caf\u00e9").Decapsulate(sealed.Ciphertext); err != nil {
		t.Error(err)
	}
}

func TestOnePublicKeySealsFromManyGoroutines(t *testing.T) {
	k := root(lattecore.Latte1)
	var group sync.WaitGroup
	for _, identity := range []string{"pump", "valve", "sensor"} {
		key := issue(k, identity)
		group.Go(func() {
			for range 10 {
				if _, err := key.Decapsulate(must.Get(k.public.Encapsulate(abe.Address{Identity: identity})).Ciphertext); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
}

func TestSecretsDoNotPrint(t *testing.T) {
	k := root(lattecore.Latte1)
	for _, key := range []fmt.Stringer{k, issue(k, "pump")} {
		for _, verb := range []string{"%+v", "%#v", "%d"} {
			if got := fmt.Sprintf(verb, key); got != key.String() {
				t.Errorf("%s prints %d bytes", verb, len(got))
			}
		}
	}
}

func TestOnlyTheRootOfAHierarchyDelegates(t *testing.T) {
	tier.Slow(t)
	for _, c := range []struct {
		from           *masterKey
		identity, want string
	}{
		{root(lattecore.Latte1), "north", "LATTE-1 is flat"},
		{north(lattecore.Latte3), "north/annex", "only the root"},
		{root(lattecore.Latte3), "north/sensor", `delegate to its site, "north"`},
		{root(lattecore.Latte3), "", "empty name"},
	} {
		_, err := c.from.Delegate(c.identity)
		must.Fail(t, err, c.want)
	}
}

func TestOptionsChooseTheSet(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "LATTE-1",
		"hierarchy=true":                 "LATTE-4",
		"hierarchy=true allow-weak=true": "LATTE-4",
		"latte-set=2":                    "LATTE-2",
		"latte-set=latte-4":              "LATTE-4",
		"latte-set=3 allow-weak=true":    "LATTE-3",
		"latte-set=3":                    "LATTE-3 claims only 80 bits",
		"latte-set=3 allow-weak=false":   "LATTE-3 claims only 80 bits",
		"latte-set=2 hierarchy=true":     "LATTE-2 is flat",
		"latte-set=5":                    "there is no Latte parameter set",
	} {
		options := map[string]string{}
		for option := range strings.FieldsSeq(text) {
			name, value, _ := strings.Cut(option, "=")
			options[name] = value
		}
		if set, err := chooseSet(options); strings.Contains(want, " ") {
			must.Fail(t, err, want)
		} else if err != nil || set.String() != want {
			t.Errorf("%q chooses %v, %v; want %s", text, set, err, want)
		}
	}
	structure := must.Get(policy.ParseStructure([]byte(`{"dimensions": [{"name": "Role", "values": ["Medic"]}]}`)))
	_, err := Scheme().Setup(abe.Config{Structure: structure})
	must.Fail(t, err, "takes no structure")
}
