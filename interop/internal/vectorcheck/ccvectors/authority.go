package ccvectors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cloudflare/circl/kem/mlkem/mlkem768"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
)

type dimension struct {
	Name       string
	Hierarchy  bool
	Attributes []struct {
		Name   string
		Hybrid bool
	}
}

type user struct {
	Policy string
	USK    vectorcheck.Hex
}

// An item is an encapsulation, a header or a PKE message.
type item struct {
	Policy   string
	Refused  bool
	Rights   []vectorcheck.Hex
	OpenedBy []int `json:"opened_by"`

	Encapsulation, Secret vectorcheck.Hex
	Header, Metadata, AAD vectorcheck.Hex
	Body, Plaintext       vectorcheck.Hex
}

// An authority is the keys of a file, as far as they could be read.
type authority struct {
	*file
	master   *covercrypt.MasterKey
	public   *covercrypt.PublicKey
	recorded []*covercrypt.UserKey // the file's user keys
	issued   []*covercrypt.UserKey // ours, for the same policies
}

func replayAuthority(f *file) []vectorcheck.Result {
	a := &authority{file: f}
	results := []vectorcheck.Result{{Case: "master keys", Err: a.checkMasterKeys()}}
	// run skips the cases that depend on a key that failed.
	run := func(name string, skip bool, check func() error) {
		err := fmt.Errorf("%w: it needs a key that failed", vectorcheck.ErrSkipped)
		if !skip {
			err = check()
		}
		results = append(results, vectorcheck.Result{Case: name, Err: err})
	}
	failed := func() bool {
		return slices.ContainsFunc(results, func(r vectorcheck.Result) bool { return r.Err != nil })
	}

	skip := failed()
	for i, u := range f.Users {
		run(fmt.Sprintf("user %d (%s)", i, u.Policy), skip, func() error { return a.checkUser(i, u) })
	}
	skip = failed()
	for i, it := range f.Encapsulations {
		run(fmt.Sprintf("encapsulation %d (%s)", i, it.Policy), skip, func() error { return a.check(it, a.checkEncapsulation) })
	}
	for i, it := range f.Headers {
		run(fmt.Sprintf("header %d (%s)", i, it.Policy), skip, func() error { return a.check(it, a.checkHeader) })
	}
	for i, it := range f.PKE {
		run(fmt.Sprintf("pke %d (%s)", i, it.Policy), skip, func() error { return a.check(it, a.checkPKE) })
	}
	return results
}

func (a *authority) checkMasterKeys() (err error) {
	a.master, err = importKey[*covercrypt.MasterKey](a.file, "msk", abe.KindMasterKey, a.MSK)
	if err != nil {
		return err
	}
	a.public, err = importKey[*covercrypt.PublicKey](a.file, "mpk", abe.KindPublicKey, a.MPK)
	if err != nil {
		return err
	}
	again, err := a.Format.Export(a.master)
	if err != nil {
		return fmt.Errorf("msk: %w", err)
	}
	if !bytes.Equal(slices.Sorted(slices.Values(again)), slices.Sorted(slices.Values(a.MSK))) {
		return errors.New("msk: encoding it again gives other bytes, and not just in another order")
	}
	return cmp.Or(checkDerivation(a.Format, a.master, a.public), a.checkStructure())
}

// checkDerivation checks that public is the public key of master.
func checkDerivation(f covercrypt.CosmianFormat, master *covercrypt.MasterKey, public *covercrypt.PublicKey) error {
	derived, err := master.Public()
	if err != nil {
		return fmt.Errorf("msk: %w", err)
	}
	got, err := f.Export(derived)
	if err != nil {
		return fmt.Errorf("msk: %w", err)
	}
	want, err := f.Export(public)
	if err != nil {
		return fmt.Errorf("mpk: %w", err)
	}
	return vectorcheck.Same("mpk, sorted and against the one that msk gives", got, want)
}

func (a *authority) checkStructure() error {
	got := a.master.Structure().Dimensions()
	if len(got) != len(a.Structure) {
		return fmt.Errorf("structure: has %d dimensions, and msk has %d", len(a.Structure), len(got))
	}
	var id uint32
	for _, d := range a.Structure {
		var want []policy.Value
		for _, attribute := range d.Attributes {
			want = append(want, policy.Value{Name: attribute.Name, ID: id})
			id++
		}
		if !slices.ContainsFunc(got, func(g policy.Dimension) bool {
			return g.Name == d.Name && g.Ordered == d.Hierarchy && slices.Equal(g.Values, want)
		}) {
			return fmt.Errorf("structure: dimension %q is not as in msk", d.Name)
		}
		for _, attribute := range d.Attributes {
			e, m, err := a.encapsulate(policy.Holds(policy.Attribute{Dimension: d.Name, Value: attribute.Name}))
			if err != nil {
				return fmt.Errorf("mpk: %w", err)
			}
			if m.PostQuantum != attribute.Hybrid {
				return fmt.Errorf("structure: the hybrid hint of %q is not as in mpk", attribute.Name)
			}
			if kem := kemOf(e); m.PostQuantum && kem != a.KEM {
				return fmt.Errorf("kem: mpk is for %s", kem)
			}
		}
	}
	return nil
}

// kemOf tells the KEM of a hybrid encapsulation with one clause by its length.
func kemOf(encapsulation []byte) string {
	if len(encapsulation) < mlkem768.CiphertextSize {
		return "ML-KEM-512"
	}
	return "ML-KEM-768"
}

func (a *authority) encapsulate(p policy.Policy) ([]byte, covercrypt.CosmianMessage, error) {
	return a.Format.Encrypt(covercrypt.LayerBare, a.public, p, nil, nil)
}

func (a *authority) checkUser(i int, u user) error {
	p, err := policy.Parse(u.Policy)
	var issued abe.UserKey
	if err == nil {
		issued, err = a.master.Issue(abe.Grant{Holder: fmt.Sprint("user ", i), Address: abe.Address{Policy: p}})
	}
	if err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	key, err := importKey[*covercrypt.UserKey](a.file, "usk", abe.KindUserKey, u.USK)
	if err != nil {
		return err
	}
	a.recorded, a.issued = append(a.recorded, key), append(a.issued, issued.(*covercrypt.UserKey))
	if got := a.issued[len(a.issued)-1].Rights(); got != key.Rights() {
		return fmt.Errorf("usk: has %d rights, and its policy gives %d", key.Rights(), got)
	}

	// A refresh checks the MAC, and takes all but the order of rights from msk.
	refreshed, err := a.Format.Refresh(a.master, key, covercrypt.RefreshOptions{})
	if err != nil {
		return fmt.Errorf("usk: %w", err)
	}
	again, err := a.Format.Export(refreshed)
	if err != nil {
		return fmt.Errorf("usk: %w", err)
	}
	return vectorcheck.Same("usk, rebuilt from msk", again, u.USK)
}

// check runs an item's own check, unless the reference refused its policy.
func (a *authority) check(it item, check func(item, policy.Policy) error) error {
	p, err := policy.Parse(it.Policy)
	if err == nil {
		_, _, err = a.encapsulate(p)
	}
	switch {
	case it.Refused && err == nil:
		return errors.New("refused: the policy was accepted")
	case it.Refused:
		return nil
	case err != nil:
		return fmt.Errorf("policy: %w", err)
	}
	return check(it, p)
}

func (a *authority) checkEncapsulation(it item, p policy.Policy) error {
	open := opens(a.Format, it.Encapsulation, it.Secret)
	if err := openedBy("encapsulation", a.recorded, it.OpenedBy, open); err != nil {
		return err
	}
	if err := openedBy("encapsulation, with keys that Tarn issued", a.issued, it.OpenedBy, open); err != nil {
		return err
	}
	secret, hidden, err := a.Format.Recover(a.master, it.Encapsulation, abe.Address{Policy: p})
	if err != nil {
		return fmt.Errorf("encapsulation, opened with msk: %w", err)
	}
	if err := cmp.Or(vectorcheck.Same("secret", secret, it.Secret), a.checkRights(it, p), a.checkRights(it, hidden.Policy)); err != nil {
		return err
	}

	ours, m, err := a.encapsulate(p)
	if err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	if len(ours) != len(it.Encapsulation) {
		return fmt.Errorf("encapsulation: has %d bytes, and Tarn's has %d", len(it.Encapsulation), len(ours))
	}
	return openedBy("Tarn's own encapsulation", a.recorded, it.OpenedBy, opens(a.Format, ours, m.Secret))
}

// checkRights checks that the item's rights are those of p's clauses.
func (a *authority) checkRights(it item, p policy.Policy) error {
	clauses, err := p.Clauses()
	if err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	var got, want []string
	for _, clause := range clauses {
		var ids []uint32
		for _, attribute := range clause {
			v, err := a.master.Structure().Lookup(attribute)
			if err != nil {
				return fmt.Errorf("policy: %w", err)
			}
			ids = append(ids, v.ID)
		}
		var right []byte
		for _, id := range slices.Sorted(slices.Values(ids)) {
			right = binary.AppendUvarint(right, uint64(id))
		}
		got = append(got, string(right))
	}
	for _, right := range it.Rights {
		want = append(want, string(right))
	}
	slices.Sort(got)
	slices.Sort(want)
	if got = slices.Compact(got); !slices.Equal(got, want) {
		return fmt.Errorf("rights: got %x, the file has %x", got, want)
	}
	return nil
}

func (a *authority) checkHeader(it item, p policy.Policy) error {
	if len(it.Metadata) == 0 {
		it.AAD = nil // the format ignores it
	}
	return a.checkLayer("header", "metadata", covercrypt.LayerHeader, it, p, it.Header, covercrypt.CosmianMessage{Data: it.Metadata, Secret: it.Secret})
}

func (a *authority) checkPKE(it item, p policy.Policy) error {
	ciphertext := slices.Concat(it.Encapsulation, it.Body)
	return a.checkLayer("encapsulation and body", "plaintext", covercrypt.LayerPKE, it, p, ciphertext, covercrypt.CosmianMessage{Data: it.Plaintext})
}

func (a *authority) checkLayer(field, dataField string, layer covercrypt.Layer, it item, p policy.Policy, ciphertext []byte, want covercrypt.CosmianMessage) error {
	open := func(key *covercrypt.UserKey) error {
		got, err := decrypt(a.Format, layer, key, ciphertext, it.AAD)
		if err != nil {
			return fmt.Errorf("%s: %w", field, err)
		}
		return cmp.Or(vectorcheck.Same(dataField, got.Data, want.Data), vectorcheck.Same("secret", got.Secret, want.Secret))
	}
	err := openedBy(field, a.recorded, it.OpenedBy, open)
	if err != nil {
		return err
	}
	size := len(ciphertext)
	if ciphertext, want, err = a.Format.Encrypt(layer, a.public, p, want.Data, it.AAD); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	if len(ciphertext) != size && len(want.Data) > 0 {
		return fmt.Errorf("%s: has %d bytes, and Tarn's has %d", field, size, len(ciphertext))
	}
	return openedBy("Tarn's own "+field, a.recorded, it.OpenedBy, open)
}
