package keyfetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/file/safefile"
)

const (
	// staleTimeouts is how many of a source's timeouts a starting program waits for the new
	// key, once the authority has said that the old one is stale.
	staleTimeouts = 5
	// backgroundTimeout bounds a download that holds nobody up.
	backgroundTimeout = 15 * time.Minute
	// refusedIntervals is how many intervals pass before a key that would not do is fetched again.
	refusedIntervals = 10
)

// A key is the bytes of a key file, and what they show.
type key struct {
	abe.KeySummary
	data    []byte
	renames authority.Renames // that lead from a sealer's names to those of a public key
}

// A file is a key that has a source.
type file struct {
	path   string
	source *Source
	keeper *Keeper

	current atomic.Pointer[key] // newer than the file, if that could not be written

	mu        sync.Mutex // held for a check; guards the rest
	stored    fs.FileInfo
	filed     uint64 // the revision in that file
	declined  error  // why the key in that file will not do for this program
	client    *coap.Client
	stop      func() // to call before closing client
	checked   time.Time
	inVain    time.Time // when a reader that seemed behind last got no new key
	refusal   error     // why the authority's key would not do, until notBefore
	notBefore time.Time
	trouble   string // the failure that was last reported
}

func (f *file) interval() time.Duration { return cmp.Or(f.source.Interval, DefaultInterval) }

func (f *file) timeout() time.Duration { return cmp.Or(f.source.Timeout, DefaultTimeout) }

// reload takes up a file that another program has replaced, unless that has gone back or
// would stop a sealer.
func (f *file) reload() error {
	info, err := os.Stat(f.path)
	if err != nil || f.stored != nil && os.SameFile(info, f.stored) && info.ModTime().Equal(f.stored.ModTime()) {
		return err
	}
	data, err := authority.ReadKeyFile(f.path)
	if err != nil {
		return err
	}
	summary, err := abe.InspectKey(data)
	if err != nil {
		return err
	}
	old, next := f.current.Load(), &key{KeySummary: summary, data: data}
	var known uint64
	if old != nil && old.Authority == next.Authority {
		next.renames, known = old.renames, old.Revision
	}
	source, err := readSource(f.path) // after the key, as it is written before
	if err != nil {
		return err
	} else if source != nil {
		next.renames = slices.Concat(next.renames, source.renames.Between(known, next.Revision))
	}
	f.stored, f.filed, f.declined = info, next.Revision, nil
	if next.Revision < known {
		return nil
	}
	if old != nil && old.Fingerprint != next.Fingerprint {
		f.declined = f.keeper.checkUsable(f, next)
	}
	if f.declined == nil {
		f.use(next)
	}
	return nil
}

// use puts next in the current key's place, and ends whatever runs on the old one.
func (f *file) use(next *key) {
	if old := f.current.Swap(next); old != nil && old.Fingerprint != next.Fingerprint {
		f.keeper.notify()
		f.keeper.reportRenames(old, next)
	}
}

// check brings the key up to date, and reports a failure once for as long as it lasts. It
// waits for an answer until ask, and for a new key until download.
func (f *file) check(ctx context.Context, ask, download time.Duration) {
	err := f.update(ctx, ask, download)
	f.checked = time.Now()
	if ctx.Err() != nil {
		return
	}
	switch {
	case err == nil && f.trouble != "":
		f.keeper.logf("%s is current again", f.path)
		f.trouble = ""
	case err != nil && err.Error() != f.trouble:
		f.keeper.logf("warning: going on with %s, of revision %d, which may be stale: %v", f.path, f.current.Load().Revision, err)
		f.trouble = err.Error()
	}
}

// checkBriefly is check for a caller who waits.
func (f *file) checkBriefly(ctx context.Context) {
	first := f.checked.IsZero()
	f.check(ctx, f.timeout(), staleTimeouts*f.timeout())
	if first { // it may be the program's only check, so let a change of credentials finish
		f.disconnect()
	}
}

func (f *file) update(ctx context.Context, ask, download time.Duration) error {
	unread := f.reload() // the key in hand still serves, and can still be replaced
	current, err := f.isCurrent(ctx, ask)
	if err != nil || current {
		return cmp.Or(err, unread)
	}
	if time.Now().Before(f.notBefore) {
		return f.refusal
	}
	old := f.current.Load()
	next, err := f.fetch(ctx, download)
	if err != nil {
		return err
	}
	_ = f.reload() // another program may have stored a newer key meanwhile
	if now := f.current.Load(); next.Revision == now.Revision || old.Revision <= next.Revision && next.Revision < now.Revision {
		return nil
	}
	if err := f.accept(next); err != nil {
		f.refusal, f.notBefore = err, time.Now().Add(refusedIntervals*f.interval())
		return err
	}
	f.adopt(next)
	if next.Kind == abe.KindPublicKey {
		_, _ = f.isCurrent(ctx, ask) // to tell the authority, as the next check would too
	}
	return nil
}

// errNoAnswer stands for all the ways in which an authority is out of reach, so that one
// outage is reported once.
var errNoAnswer = errors.New("its authority is out of reach")

// within runs one exchange with the authority.
func (f *file) within(ctx context.Context, limit time.Duration, exchange func(context.Context) error) error {
	if f.client == nil {
		if err := f.connect(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := exchange(ctx)
	if _, answered := errors.AsType[*coap.StatusError](err); err == nil || answered {
		return err
	}
	f.disconnect() // the next try reads the device's key and trust again
	if ctx.Err() != nil || errors.Is(err, coap.ErrUnreachable) {
		return fmt.Errorf("%w at %s", errNoAnswer, f.source.Servers[0])
	}
	return err
}

// isCurrent reports false if the authority is too old to say. Its key then shows.
func (f *file) isCurrent(ctx context.Context, limit time.Duration) (current bool, _ error) {
	err := f.within(ctx, limit, func(ctx context.Context) (err error) {
		current, err = gateway.CheckKey(ctx, f.client, f.current.Load().KeySummary)
		if errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		return err
	})
	return current, err
}

func (f *file) fetch(ctx context.Context, limit time.Duration) (next *key, _ error) {
	old := f.current.Load()
	err := f.within(ctx, limit, func(ctx context.Context) (err error) {
		if old.Kind == abe.KindUserKey {
			next, err = inspect(gateway.FetchUserKey(ctx, f.client))
		} else {
			next, err = f.fetchPublic(ctx, old)
		}
		return err
	})
	return next, err
}

func (f *file) fetchPublic(ctx context.Context, old *key) (*key, error) {
	export, err := authority.ExportOf(old.Notes)
	if err != nil {
		return nil, err
	}
	if len(export.Policies) > 0 {
		renames, err := gateway.FetchRenames(ctx, f.client, old.KeySummary)
		if err != nil {
			return nil, err
		}
		export.Policies = renamedScope(export.Policies, renames)
	}
	next, err := inspect(gateway.FetchPublicKey(ctx, f.client, export.Policies...))
	if err != nil {
		return nil, err
	}
	// Only a list from after the key is sure to have every rename that the key shows.
	renames, err := gateway.FetchRenames(ctx, f.client, old.KeySummary)
	next.renames = slices.Concat(old.renames, renames.Between(old.Revision, next.Revision))
	return next, err
}

func inspect(data []byte, err error) (*key, error) {
	if err != nil {
		return nil, err
	}
	summary, err := abe.InspectKey(data)
	return &key{KeySummary: summary, data: data}, err
}

// accept returns why next must not take the current key's place, if it must not.
func (f *file) accept(next *key) error {
	switch old := f.current.Load(); {
	case next.Authority == old.Authority && next.Revision < old.Revision:
		return fmt.Errorf("the authority offers the older revision %d, so it may have been restored from a backup", next.Revision)
	case !Replaces(next.KeySummary, old.KeySummary):
		return errors.New("what the authority offers is another holder's key, or another authority's")
	case old.PostQuantum && !next.PostQuantum:
		return errors.New("what the authority offers is not post-quantum")
	}
	if err := f.keeper.checkUsable(f, next); err != nil {
		return fmt.Errorf("the authority's new key will not do: %w", err)
	}
	return nil
}

// adopt uses next from now on, even if it cannot be stored.
func (f *file) adopt(next *key) {
	old, err := f.current.Load(), f.store(next)
	f.use(next)
	if err != nil {
		if old.Kind == abe.KindUserKey && authority.RecoveredBetween(old.KeySummary, next.KeySummary) {
			f.keeper.retain(f.path, old)
		}
		f.keeper.logf("warning: revision %d of %s is in use, but could not be stored: %v", next.Revision, f.path, err)
		return
	}
	f.keeper.logf("%s is brought up to date: epoch %d, revision %d", f.path, next.Epoch, next.Revision)
}

func (f *file) store(next *key) error {
	info, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	// Another user's source could name an identity that only we can read, and so get its key.
	if next.Kind == abe.KindUserKey && anotherUsers(f.path, info) {
		return errors.New("the file belongs to another user, whose own next check will store it")
	}
	if f.declined != nil {
		return fmt.Errorf("the file now has a key for another purpose: %w", f.declined)
	}
	if _, err := KeepEarlier(f.path, next.KeySummary); err != nil {
		return err
	}
	// The renames go first, as a key takes only those up to its own revision.
	if added := next.renames.Between(f.filed, next.Revision); len(added) > 0 {
		if err := amendSource(f.path, func(s *Source) { s.renames = append(s.renames.Between(0, f.filed), added...) }); err != nil {
			return err
		}
	}
	return safefile.WriteFor(info, f.path, next.data, info.Mode().Perm())
}
