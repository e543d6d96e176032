package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tarn/tarn/coap"
)

// transfersAtOnce is how many names are moved together, so that they share the store's syncs.
const transfersAtOnce = 64

// A Handover gives all that one credential holds to another.
type Handover struct {
	From, To Owner
	// FromName and ToName are the names in the credentials, or empty if they are not
	// known. They serve only to check the rules.
	FromName, ToName string
}

// A Transferred is what came of a [Handover].
type Transferred struct {
	// Names and Bytes count what this call moved.
	Names, Bytes int64
	// Held counts the names that the new owner had already, as when a transfer is repeated.
	Held int64
	// Warnings say where the rules treat the new credential worse than the old, or better.
	Warnings []string
}

// Transfer gives every name of each old owner to the new one, with its history, the
// headers of its series and what it counts for in a quota. Each name moves in one step
// while the store is in use, so a transfer that failed part way is finished by repeating it.
// The result has an item for each handover, unless they fail [CheckHandovers].
//
// It goes on past a name that is damaged, and then returns an [ErrDamaged].
func (h *Objects) Transfer(ctx context.Context, handovers []Handover) ([]Transferred, error) {
	if err := CheckHandovers(handovers); err != nil {
		return nil, err
	}
	t := &transfer{store: h.Store, handovers: handovers, results: make([]Transferred, len(handovers))}
	moves, err := t.plan(ctx)
	if err != nil {
		return t.results, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfersAtOnce)
	for _, m := range moves {
		group.Go(func() error { return t.passOverDamage(m.name, t.move(ctx, m)) })
	}
	err = group.Wait()
	t.checkRules(cmp.Or(h.rules.Load(), defaultRules), moves)
	return t.results, cmp.Or(err, t.damage)
}

// CheckHandovers refuses a list whose outcome would depend on its order, or on how often it is run.
func CheckHandovers(handovers []Handover) error {
	givers := make(map[Owner]bool, len(handovers))
	for _, h := range handovers {
		switch {
		case h.From == Owner{} || h.To == Owner{}: // that stands for the gateway itself
			return errors.New("a fingerprint of zeros is no peer's")
		case h.From == h.To:
			return fmt.Errorf("%s is both the old credential and the new", label(h.From, h.FromName))
		case givers[h.From]:
			return fmt.Errorf("%s is handed over twice", label(h.From, h.FromName))
		}
		givers[h.From] = true
	}
	for _, h := range handovers {
		if givers[h.To] {
			return fmt.Errorf("%s both gives and receives; make those two transfers, one after the other", label(h.To, h.ToName))
		}
	}
	return nil
}

func label(owner Owner, name string) string {
	if name == "" {
		return owner.String()
	}
	return fmt.Sprintf("%q (%v)", name, owner)
}

type transfer struct {
	store     Store
	handovers []Handover

	mu      sync.Mutex // guards the rest
	results []Transferred
	damage  error // the first
}

// A move is the work on one name.
type move struct {
	handover int // its index
	name     string
	size     int64
	// hasCopies says that the listing found copies of headers under the old owner.
	hasCopies bool
	// moved says that an earlier run moved the name, and stopped before it had dealt with those.
	moved bool
}

// plan lists the store once, however many handovers there are.
func (t *transfer) plan(ctx context.Context) ([]move, error) {
	involved := map[Owner][]int{}
	for i, h := range t.handovers {
		involved[h.From], involved[h.To] = append(involved[h.From], i), append(involved[h.To], i)
	}
	var candidates []move
	copied := map[string]bool{} // the prefixes that have copies
	for o, err := range t.store.List(ctx, "") {
		if err := t.passOverDamage(o.Name, err); err != nil {
			return nil, err
		}
		for _, i := range involved[o.Owner] {
			if strings.HasPrefix(o.Name, headersPrefix) {
				copied[o.Name[:strings.LastIndexByte(o.Name, '/')+1]] = true
				continue
			}
			candidates = append(candidates, move{handover: i, name: o.Name, size: o.Size, moved: o.Owner == t.handovers[i].To})
		}
	}
	moves := candidates[:0]
	for _, m := range candidates {
		from, _ := t.keepers(m)
		m.hasCopies = copied[from.prefix()]
		if m.moved {
			t.results[m.handover].Held++
		}
		if !m.moved || m.hasCopies {
			moves = append(moves, m)
		}
	}
	return moves, nil
}

func (t *transfer) keepers(m move) (from, to headerKeeper) {
	h := t.handovers[m.handover]
	return headerKeeper{store: t.store, name: m.name, owner: h.From}, headerKeeper{store: t.store, name: m.name, owner: h.To}
}

// move hands over one name. The name of a header's copy follows from the collection's owner,
// so the copies are written for the new owner first, and a reader never lacks one. The old
// owner may add one up to the moment of the transfer, so they are looked at again after it.
func (t *transfer) move(ctx context.Context, m move) error {
	from, to := t.keepers(m)
	if !m.moved {
		if m.hasCopies {
			if _, err := from.shareCopies(ctx, to); err != nil {
				return err
			}
		}
		err := t.store.Transfer(ctx, m.name, from.owner, to.owner)
		if errors.Is(err, ErrNotFound) || errors.Is(err, ErrNotOwner) {
			return nil // it has gone since the listing
		} else if err != nil {
			return err
		}
		t.count(m)
	}
	shared, err := from.shareCopies(ctx, to)
	if err != nil {
		return err
	}
	for _, name := range shared {
		if err := t.store.Delete(ctx, name, from.owner); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

func (t *transfer) count(m move) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.results[m.handover].Names++
	t.results[m.handover].Bytes += m.size
}

// passOverDamage notes an ErrDamaged, and returns any other error.
func (t *transfer) passOverDamage(name string, err error) error {
	if err != nil && name != "" {
		err = fmt.Errorf("%q: %w", name, err)
	}
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.damage = cmp.Or(t.damage, err)
	return nil
}

// shareCopies gives another keeper each copy that k has, unless its own lasts as long.
// It returns the names of k's.
func (k headerKeeper) shareCopies(ctx context.Context, to headerKeeper) (names []string, _ error) {
	for o, err := range k.store.List(ctx, k.prefix()) {
		if err == nil {
			err = k.shareCopy(ctx, o, to)
		}
		if err != nil && !errors.Is(err, ErrNotFound) { // or it has just expired
			return nil, err
		}
		names = append(names, o.Name)
	}
	return names, nil
}

func (k headerKeeper) shareCopy(ctx context.Context, o Object, to headerKeeper) error {
	series, _ := parseHeaderID(strings.TrimPrefix(o.Name, k.prefix()))
	header, err := k.readCopy(ctx, series)
	if err != nil {
		return err
	}
	held, err := to.readCopy(ctx, series)
	if err == nil && (held.Expires.IsZero() || !header.outlasts(held.Expires)) {
		return nil
	}
	copied := Object{Name: to.prefix() + series.String(), Owner: to.owner, Version: o.Version, Modified: o.Modified, Expires: header.Expires}
	_, err = k.store.Put(ctx, copied, bytes.NewReader(header.Data), PutOptions{Restored: true}) // it may take the last room
	return err
}

// checkRules adds the warnings. Rules are the operator's, so a transfer never changes them.
func (t *transfer) checkRules(rules *ruleIndex, moves []move) {
	unwritable := map[int][]string{}
	for _, m := range moves {
		h := t.handovers[m.handover]
		if h.ToName != "" && !rules.allows(&coap.Peer{ID: h.To.String(), Name: h.ToName}, Write, m.name) {
			unwritable[m.handover] = append(unwritable[m.handover], m.name)
		}
	}
	for i, h := range t.handovers {
		warnings := rules.leftBehind(h)
		if names := unwritable[i]; len(names) > 0 {
			warnings = append(warnings, fmt.Sprintf("no access rule lets %q write %d of its names, such as %q", h.ToName, len(names), names[0]))
		}
		t.results[i].Warnings = warnings
	}
}
