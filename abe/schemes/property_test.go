package schemes

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// TestKeysOpenExactlyWhatTheModelSays runs an authority of each scheme through
// random steps, skipping those that the scheme says it cannot do, and tries every
// key that was ever issued on every object that was ever sealed.
func TestKeysOpenExactlyWhatTheModelSays(t *testing.T) {
	tier.Slow(t)
	for _, s := range All() {
		seeds, steps := effort(s.Describe().ID)
		t.Run(s.Describe().ID.String(), func(t *testing.T) {
			t.Parallel()
			outcomes := map[bool]int{}
			for seed := range seeds {
				t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { newWorld(t, s, uint64(seed)).run(steps, outcomes) })
			}
			if t.Logf("%d opened, %d refused", outcomes[true], outcomes[false]); len(outcomes) == 1 {
				t.Error("every attempt had the same outcome, which shows nothing")
			}
		})
	}
}

// effort returns how many worlds to run for a scheme, and how many steps in each.
// The cost grows with the square of the steps.
func effort(id abe.SchemeID) (seeds, steps int) {
	switch {
	case id == abe.Covercrypt && tier.All():
		return 80, 50
	case tier.All():
		return 20, 50
	case id == abe.Covercrypt:
		return tier.Pick(1, 10), tier.Pick(30, 50)
	case id == abe.TKN20: // by far the slowest
		return tier.Pick(1, 2), tier.Pick(8, 20)
	}
	return tier.Pick(1, 2), tier.Pick(9, 30)
}

type holder struct {
	name      string
	selection selection // or, if the scheme's keys hold a policy:
	formula   formula
	since     int
	revoked   bool
	heldMore  bool // an attribute that it held has been deleted
	latest    *issuedKey
}

type issuedKey struct {
	side
	abe.UserKey
	label    string
	known    []*value // the attributes that existed when it was issued
	from, to int
}

type sealedObject struct {
	side
	data  []byte
	label string
	epoch int
}

// A world is a real authority beside its model.
type world struct {
	*testing.T
	rng    *rand.Rand
	scheme abe.Scheme
	abe.Description
	// rights says that each clause has a secret of its own, which picks at most one
	// value of a dimension and can be replaced alone.
	rights    bool
	dir       string
	authority *authority.Authority
	names     int

	dimensions []*dimension
	history    history
	pruned     int
	holders    []*holder
	keys       []*issuedKey
	objects    []*sealedObject
}

func newWorld(t *testing.T, s abe.Scheme, seed uint64) *world {
	t.Helper()
	w := &world{T: t, rng: rand.New(rand.NewPCG(seed, 5)), scheme: s, Description: s.Describe(), dir: t.TempDir()}
	w.rights = w.ID == abe.Covercrypt
	var config abe.Config
	if w.SealsTo == abe.ByIdentity {
		w.dimensions = append(w.dimensions, w.newDimension(false))
	} else {
		var dimensions []policy.Dimension
		for i := range 2 + w.rng.IntN(2) {
			d := w.newDimension(i == 1 || w.rng.IntN(4) == 0 && w.Order)
			w.dimensions, dimensions = append(w.dimensions, d), append(dimensions, policy.Dimension{Name: d.name, Ordered: d.ordered})
			for _, v := range d.values {
				dimensions[i].Values = append(dimensions[i].Values, policy.Value{Name: v.name})
			}
		}
		config.Structure = must.Get(policy.NewStructure(dimensions...))
	}
	must.Get(authority.Create(w.dir, s, config))
	w.authority = must.Get(authority.Open(w.dir, s))
	return w
}

func (w *world) newName() string {
	w.names++
	return fmt.Sprint(pick(w.rng, []string{"a", "not ", "é&", "名"}), w.names)
}

func (w *world) newDimension(ordered bool) *dimension {
	d := &dimension{name: w.newName(), ordered: ordered}
	for range 2 + w.rng.IntN(2) {
		d.values = append(d.values, &value{dimension: d, name: w.newName()})
	}
	return d
}

func (w *world) values() []*value { return selection{whole: w.dimensions}.held() }

func (w *world) run(steps int, outcomes map[bool]int) {
	usual := []func(){w.issue, w.issue, w.seal, w.seal, w.seal, w.refresh, w.refresh, w.revoke, w.rotate, w.prune, w.reseal}
	if w.IssuesFor&abe.ByAttributes != 0 {
		usual = append(usual, w.edit, w.edit)
	}
	for _, step := range []func(){w.issue, w.issue, w.seal, w.seal} {
		step()
	}
	for range steps {
		pick(w.rng, usual)()
		w.checkWhoMustRefresh()
	}
	for _, o := range w.objects {
		var refused []abe.UserKey
		for _, k := range w.keys {
			_, err := abe.OpenBytes(o.data, k.UserKey)
			want := w.history.opens(k.side, o.side, k.from, k.to, o.epoch)
			// A key cannot always show that it lacks a value added after its issue.
			unsure := o.formula.any(func(l literal) bool { return l.negated && !slices.Contains(k.known, l.value) })
			if err != nil && !errors.Is(err, abe.ErrAccess) || (err == nil) != want && (err == nil || !unsure) {
				w.Errorf("key of %s, epochs %d to %d, on %s of epoch %d: %v; should open: %v", k.label, k.from, k.to, o.label, o.epoch, err, want)
			}
			if outcomes[err == nil]++; err != nil {
				refused = append(refused, k.UserKey)
			}
		}
		if len(refused) > 1 {
			if _, err := abe.OpenBytes(o.data, refused[0], refused[len(refused)-1]); err == nil {
				w.Errorf("two keys together opened %s", o.label)
			}
		}
	}
}

// did reports whether a step happened, which it need not if the scheme lacks it.
func (w *world) did(err error, format string, args ...any) bool {
	w.Helper()
	if errors.Is(err, errors.ErrUnsupported) {
		return false
	}
	if err != nil {
		w.Fatalf(format+": %v", append(args, err)...)
	}
	w.Logf(format, args...)
	return true
}

func second[T any](_ T, err error) error { return err }

// randomAddress returns an address of one of the kinds, with its model.
func (w *world) randomAddress(kinds abe.AddressKind, from []*value) (abe.Address, selection, formula) {
	switch {
	case kinds == abe.ByIdentity:
		v := pick(w.rng, from)
		return abe.Address{Identity: v.name}, selection{values: []*value{v}}, formula{v.name, [][]literal{{{value: v}}}}
	case kinds&abe.ByAttributes != 0:
		var s selection
		for range 1 + w.rng.IntN(3) {
			s.values = append(s.values, pick(w.rng, from))
		}
		if w.rng.IntN(5) == 0 {
			s.whole = append(s.whole, pick(w.rng, w.dimensions))
		}
		return abe.Address{Attributes: policy.MustParseSet(s.String())}, s, formula{}
	}
	from = slices.DeleteFunc(slices.Clone(from), func(v *value) bool { return v.dimension.ordered && !w.Order })
	f := randomFormula(w.rng, from, w.Negation, 2)
	return abe.Address{Policy: policy.MustParse(f.text)}, selection{}, f
}

func (w *world) rotated(s selection) {
	w.history = append(w.history, rotation{all: !w.rights || len(s.values)+len(s.whole) == 0, scope: s.held()})
}

func (w *world) issue() {
	req := authority.Request{Name: w.newName(), FromNow: w.rng.IntN(6) == 0 && len(w.holders) > 0}
	h := &holder{name: req.Name}
	req.Address, h.selection, h.formula = w.randomAddress(w.IssuesFor, w.values())
	if w.IssuesFor == abe.ByIdentity {
		h.formula = formula{}
	}
	var old *holder
	if req.Replace = w.rng.IntN(6) == 0 && len(w.holders) > 0; req.Replace {
		old = pick(w.rng, w.holders)
		req.Name, h.name = old.name, old.name
	}
	file, _, err := w.authority.Issue(req)
	if !w.did(err, "issue %+v", req) {
		return
	}
	if old != nil && !old.revoked {
		w.rotated(old.selection)
	}
	if old != nil && w.Pools {
		exceeds := func(a, b *holder) bool {
			return slices.ContainsFunc(a.selection.held(), func(v *value) bool { return !slices.Contains(b.selection.held(), v) })
		}
		h.since, h.heldMore = old.since, old.heldMore
		if exceeds(old, h) || old.heldMore && exceeds(h, old) {
			h.since, h.heldMore = len(w.history), false
		}
	}
	if req.FromNow {
		w.rotated(h.selection)
		if n := len(w.history); old != nil && !old.revoked { // one change rotates once
			first, second := w.history[n-2], w.history[n-1]
			w.history = append(w.history[:n-2], rotation{all: first.all || second.all, scope: first.scope, also: second.scope})
		}
		h.since = len(w.history)
	}
	w.holders = append(slices.DeleteFunc(w.holders, func(h *holder) bool { return h == old }), h)
	w.addKey(h, file)
}

func (w *world) addKey(h *holder, file []byte) {
	h.latest = &issuedKey{
		side{h.formula, h.selection.held()}, must.Get(abe.ParseUserKey(file, w.scheme)), h.name + " for " + h.selection.String() + h.formula.text,
		w.values(), max(h.since, w.pruned), len(w.history),
	}
	w.keys = append(w.keys, h.latest)
}

func (w *world) refresh() {
	h := pick(w.rng, w.holders)
	file, _, err := w.authority.Refresh(h.name)
	if h.revoked || len(h.selection.String()+h.formula.text) == 0 {
		if err == nil {
			w.Errorf("%s was refreshed, though revoked or left with nothing", h.name)
		}
	} else if w.did(err, "refresh %s", h.name) {
		w.addKey(h, file)
	}
}

func (w *world) revoke() {
	if h := pick(w.rng, w.holders); w.did(second(w.authority.Revoke(h.name)), "revoke %s", h.name) && !h.revoked {
		h.revoked = true
		w.rotated(h.selection)
	}
}

func (w *world) rotate() {
	var scope abe.Address
	var s selection
	if w.rng.IntN(2) == 0 {
		scope, s, _ = w.randomAddress(w.IssuesFor, w.values())
	}
	if w.did(second(w.authority.Rotate(scope)), "rotate %v", scope) {
		w.rotated(s)
	}
}

func (w *world) prune() {
	if epoch := w.rng.IntN(len(w.history) + 1); w.did(second(w.authority.Prune(uint32(epoch))), "prune to %d", epoch) {
		w.pruned = max(w.pruned, epoch)
	}
}

func (w *world) seal() {
	// Mostly name what somebody holds or asks for, or few objects would ever open.
	h := pick(w.rng, w.holders)
	from := h.selection.held()
	for _, l := range slices.Concat(h.formula.clauses...) {
		from = append(from, l.value)
	}
	from = slices.Concat(from, from, from, w.values())
	to, s, f := w.randomAddress(w.SealsTo, slices.DeleteFunc(from, func(v *value) bool { return v.disabled }))
	expressible := true
	if w.rights {
		f, expressible = f.onePerDimension()
	}
	if w.SealsTo == abe.ByIdentity {
		s = selection{}
	}
	file := must.Get(os.ReadFile(filepath.Join(w.dir, authority.PublicFile)))
	if expressible && to.Kind() == abe.ByPolicy && w.rng.IntN(2) == 0 {
		file = must.Get(w.authority.Public(authority.Export{Policies: []policy.Policy{to.Policy}}))
	}
	data, err := abe.SealBytes(nil, to, must.Get(abe.ParsePublicKey(file, w.scheme)))
	if !expressible {
		if err == nil {
			w.Errorf("sealed to %v, which the scheme cannot express", to)
		}
	} else if w.did(err, "seal to %v", to) {
		w.objects = append(w.objects, &sealedObject{side{f, s.held()}, data, to.String(), len(w.history)})
	}
}

func (w *world) reseal() {
	if len(w.objects) == 0 {
		return
	}
	old := pick(w.rng, w.objects)
	if old.epoch < w.pruned || old.formula.any(func(l literal) bool { return l.disabled || l.deleted }) {
		return
	}
	var data bytes.Buffer
	if _, _, err := w.authority.Reseal(&data, bytes.NewReader(old.data), abe.Address{}); w.did(err, "reseal %s", old.label) {
		w.objects = append(w.objects, &sealedObject{old.side, data.Bytes(), "resealed " + old.label, len(w.history)})
	}
}

func (w *world) edit() {
	v, name := pick(w.rng, w.values()), w.newName()
	d, attribute := v.dimension, policy.Attribute{Dimension: v.dimension.name, Value: v.name}
	spare := slices.ContainsFunc(d.values, func(other *value) bool { return other != v && !other.disabled })
	switch choice := w.rng.IntN(6); {
	case choice == 0 && len(w.dimensions) < 4:
		d := w.newDimension(w.rng.IntN(2) == 0)
		if d.values = d.values[:2]; w.did(second(w.authority.AddDimension(d.name, d.ordered, d.values[0].name, d.values[1].name)), "add %s", d.name) {
			w.dimensions = append(w.dimensions, d)
		}
	case choice == 1:
		if w.did(second(w.authority.RenameAttribute(attribute, name)), "rename %v to %s", v, name) {
			v.name = name
		}
	case choice == 2 && spare:
		v.disabled = w.did(second(w.authority.DisableAttribute(attribute)), "disable %v", v)
	case choice == 3 && spare:
		if v.deleted = w.did(second(w.authority.DeleteAttribute(attribute)), "delete %v", v); !v.deleted {
			return
		}
		for _, h := range w.holders {
			h.heldMore = h.heldMore || slices.Contains(h.selection.held(), v)
			if s := &h.selection; slices.Contains(s.values, v) {
				if s.values = slices.DeleteFunc(s.values, func(other *value) bool { return other == v }); d.ordered && v.rank() > 0 {
					s.values = append(s.values, d.values[v.rank()-1])
				}
			}
		}
		d.values = slices.Delete(d.values, v.rank(), v.rank()+1)
		// The name comes back at once, and must mean something new.
		if w.did(second(w.authority.AddAttribute(attribute, authority.Rank{Lowest: d.ordered})), "add %v again", v) {
			d.values = slices.Insert(d.values, 0, &value{dimension: d, name: v.name})
		}
	default:
		var rank authority.Rank
		if d.ordered {
			rank.Above = v.name
		}
		if w.did(second(w.authority.AddAttribute(policy.Attribute{Dimension: d.name, Value: name}, rank)), "add %s above %v", name, v) {
			d.values = slices.Insert(d.values, v.rank()+1, &value{dimension: d, name: name})
		}
	}
}

// checkWhoMustRefresh fails if a holder is not told to, whose key lacks something.
func (w *world) checkWhoMustRefresh() {
	told := must.Get(w.authority.Snapshot()).MustRefresh
	for _, h := range w.holders {
		lacksAttribute := slices.ContainsFunc(h.selection.held(), func(v *value) bool { return !slices.Contains(h.latest.held, v) })
		entitled := !h.revoked && len(h.selection.String()+h.formula.text) > 0
		if entitled && (lacksAttribute || h.latest.to < len(w.history)) && !slices.Contains(told, h.name) {
			w.Fatalf("%s is not told to refresh", h.name)
		}
	}
}
