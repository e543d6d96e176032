package covercrypt

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt/internal/core"
	"github.com/tarn/tarn/abe/covercrypt/internal/epochs"
	"github.com/tarn/tarn/abe/covercrypt/internal/rights"
	"github.com/tarn/tarn/abe/covercrypt/internal/wire"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/crypto/redact"
)

// A MasterKey is an authority's secret. Its size depends on the attributes, the
// holders and the rotations, and not on the number of rights. It implements
// [abe.MasterKey], [abe.Slicer], [abe.Restorable], [abe.Registrar], [abe.Editor] and
// [abe.Recoverer]. Only calls that change nothing may run concurrently.
type MasterKey struct {
	params
	master  *core.Master
	macKey  *[wire.MACKeySize]byte
	history *epochs.History
	holders []*holder
	named   map[string]*holder // those of holders that have a name
	nextID  rights.ID          // above every attribute that has ever existed
	limit   int
}

// A holder is the owner of an identifier.
type holder struct {
	name string // empty if the identifier was imported
	id   core.Identifier
	// held covers every right that the holder was ever issued.
	held rights.Scope
}

// Info describes the key.
func (m *MasterKey) Info() abe.Info { return m.info() }

// Format implements [fmt.Formatter]. No verb prints a secret.
func (m *MasterKey) Format(f fmt.State, _ rune) { redact.As(f, "master key: "+m.Info().String()) }

// Public returns the public keys of all the rights that have no disabled
// attribute. Past the limit, the error wraps [abe.ErrTooLarge].
func (m *MasterKey) Public() (abe.PublicKey, error) {
	all, ok := m.space.List(m.active(), m.limit)
	if !ok {
		return nil, fmt.Errorf("%w: the structure has %s rights, and the limit is %d",
			abe.ErrTooLarge, countText(m.space.Within(m.active()[0])), m.limit)
	}
	return m.publicKey(&PublicKey{params: m.params}, all)
}

func countText(space rights.Space) string {
	if n := space.Count(); n < math.MaxInt64 {
		return fmt.Sprint(n)
	}
	return "over 10^18"
}

// Slice returns a public key with one right for each clause of the policies,
// and little more of the structure than they name.
func (m *MasterKey) Slice(policies ...policy.Policy) (abe.PublicKey, error) {
	if len(policies) == 0 {
		return nil, errors.New("a slice of the public key needs at least one policy")
	}
	var needed []rights.Right
	for _, p := range policies {
		clauses, err := m.clauses(p)
		if err != nil {
			return nil, err
		}
		targets, err := m.targets(clauses)
		if err != nil {
			return nil, err
		}
		needed = append(needed, targets...)
	}
	slices.Sort(needed)
	if needed = slices.Compact(needed); len(needed) > m.limit {
		return nil, fmt.Errorf("the policies have %d clauses, and the limit is %d", len(needed), m.limit)
	}
	structure, err := m.excerpt(policies, needed)
	if err != nil {
		return nil, err
	}
	k := &PublicKey{params: m.params, slice: true}
	k.layout = newLayout(structure)
	return m.publicKey(k, needed)
}

// publicKey gives k the newest public key of each right.
func (m *MasterKey) publicKey(k *PublicKey, list []rights.Right) (abe.PublicKey, error) {
	k.rights = make([]wire.PublicRight, len(list))
	err := core.Spread(len(list), func(i int) (_ bool, err error) {
		for newest := range m.history.Revisions(list[i], m.kemOf(list[i]), m.epoch) {
			k.rights[i].Right = list[i]
			k.rights[i].Key, err = newest.Public(m.master.S)
			return false, err
		}
		return false, m.noSecret(list[i])
	})
	if err != nil {
		return nil, err
	}
	return k, nil
}

func (m *MasterKey) noSecret(right rights.Right) error {
	return fmt.Errorf("%w: the master key has no secret for %v", abe.ErrDamaged, m.policyOf(right))
}

// Issue returns a key for g.Address, with the same tracing identifier each time
// for one g.Holder.
//
// A key for attributes holds only those, with the lower values of an ordered
// dimension. A key for a policy follows the reference instead: each clause grants
// what it names, and all of every dimension that it leaves out.
func (m *MasterKey) Issue(g abe.Grant) (abe.UserKey, error) {
	scope, err := m.granted(g)
	if err != nil {
		return nil, err
	}
	list, ok := m.space.List(scope, m.limit)
	if !ok {
		return nil, fmt.Errorf("a key for %v would hold more than the limit of %d rights; "+
			"each dimension multiplies them by one more than the values held, so issue fewer", g.Address, m.limit)
	}
	secrets, err := m.secrets(list, g.Since)
	if err != nil {
		return nil, err
	}
	return newUserKey(m.tracers, m.register(g.Holder, scope).id, secrets, m.epoch), nil
}

// Register gives the holder its tracing identifier, and notes the rights of the grant.
func (m *MasterKey) Register(g abe.Grant) error {
	scope, err := m.granted(g)
	if err == nil {
		m.register(g.Holder, scope)
	}
	return err
}

// granted checks a grant, and returns its rights.
func (m *MasterKey) granted(g abe.Grant) (rights.Scope, error) {
	if err := g.Require(abe.ByAttributes|abe.ByPolicy, m.epoch); err != nil {
		return nil, err
	}
	if g.Holder == "" {
		return nil, errors.New("a Covercrypt key needs the name of its holder, to be traced by")
	}
	return m.scope(g.Address)
}

// register writes nothing if the holder is known to have the scope, so that keys can
// be issued again concurrently.
func (m *MasterKey) register(name string, scope rights.Scope) *holder {
	h := m.named[name]
	if h == nil {
		h = &holder{name: name, id: m.master.NewIdentifier()}
		m.addHolder(h)
	}
	if !h.held.Includes(scope) {
		h.held = h.held.With(scope...)
	}
	return h
}

func (m *MasterKey) addHolder(h *holder) {
	m.holders = append(m.holders, h)
	if m.named == nil {
		m.named = map[string]*holder{}
	}
	if h.name != "" {
		m.named[h.name] = h
	}
}

// secrets returns the revisions of each right, from the epoch since onwards.
func (m *MasterKey) secrets(list []rights.Right, since uint32) ([]wire.SecretRight, error) {
	secrets := make([]wire.SecretRight, len(list))
	total := 0
	for i, right := range list {
		revisions := slices.Collect(m.history.Revisions(right, m.kemOf(right), since))
		if len(revisions) == 0 {
			return nil, m.noSecret(right)
		}
		if total += len(revisions); total > m.limit {
			return nil, fmt.Errorf("%d rights with their earlier revisions pass the limit of %d secrets; prune old epochs", len(list), m.limit)
		}
		secrets[i] = wire.SecretRight{Right: right, Revisions: revisions}
	}
	return secrets, nil
}
