package keyfetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tarn/tarn/abe"
)

// Series returns a series whose keys are kept current until ctx ends. It checks them now,
// and then in the background, where a new key ends the series that is running.
func (k *Keeper) Series(ctx context.Context, to abe.Address) *abe.Series {
	k.mu.Lock()
	k.to = append(k.to, to)
	k.mu.Unlock()
	series := &abe.Series{To: to, Keys: k.PublicKeys}
	k.Check(ctx)
	k.Watch(ctx, series.End)
	return series
}

// PublicKeys returns the public keys as they are now, in any order, and asks nobody. They take
// an address in the names that held when they were first fetched, and follow each later rename.
// What needs an attribute that has been disabled or deleted is left out of the address, and
// sealing fails if that leaves nothing.
func (k *Keeper) PublicKeys() ([]abe.PublicKey, error) { return k.publicKeys(k.read) }

func (k *Keeper) publicKeys(read func(path string) (*key, error)) ([]abe.PublicKey, error) {
	var renaming, plain []abe.PublicKey
	for _, path := range k.Paths {
		file, err := read(path)
		if err != nil {
			return nil, err
		}
		public, err := abe.ParsePublicKey(file.data, k.Schemes...)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case len(file.renames) > 0:
			renaming = append(renaming, renamingKey{public, file.renames})
		default:
			plain = append(plain, public)
		}
	}
	return append(renaming, plain...), nil // the first key joins the others
}

func (k *Keeper) addresses() []abe.Address {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.to)
}

// checkUsable fails if next, in f's place, would stop a sealer that works, as when a restored
// authority has forgotten an attribute. A key that stops it on the operator's word will do.
func (k *Keeper) checkUsable(f *file, next *key) error {
	if _, err := abe.ParseKeyFile(next.data, k.Schemes...); err != nil || next.Kind != abe.KindPublicKey {
		return err
	}
	withNext := func(path string) (*key, error) {
		if path == f.path {
			return next, nil
		}
		return k.read(path)
	}
	for _, to := range k.addresses() {
		err := k.trySealing(to, withNext)
		if err != nil && !errors.Is(err, errRetired) && k.trySealing(to, k.read) == nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) trySealing(to abe.Address, read func(string) (*key, error)) error {
	keys, err := k.publicKeys(read)
	if err == nil {
		_, err = abe.SealBytes(nil, to, keys...)
	}
	return err
}

// UserKeys returns the user keys, with those that were kept from before a restore. It first
// checks any that has not been checked for an interval. With behind, which says that the
// caller has met an object from a later epoch, it checks at once. But any writer can claim
// a later epoch, so if that brings no new key, behind is ignored for an interval.
func (k *Keeper) UserKeys(ctx context.Context, behind bool) ([]abe.UserKey, error) {
	k.each(func(f *file) {
		urgent, old := behind && time.Since(f.inVain) >= f.interval(), f.current.Load()
		if !urgent && time.Since(f.checked) < f.interval() {
			_ = f.reload() // the key in hand still serves, and the next check says what is wrong
			return
		}
		f.checkBriefly(ctx)
		if behind && f.current.Load().Revision == old.Revision {
			f.inVain = time.Now()
		}
	})
	var keys []abe.UserKey
	for _, path := range k.Paths {
		key, err := k.userKey(path)
		if err != nil {
			return nil, err
		}
		earlier, err := Earlier(path, key, k.Schemes...)
		if err != nil {
			return nil, err
		}
		keys = append(append(keys, key), earlier...)
		k.mu.Lock()
		for _, old := range k.unstored[path] {
			keys = append(keys, superseded(old, key))
		}
		k.mu.Unlock()
	}
	return keys, nil
}

func (k *Keeper) userKey(path string) (abe.UserKey, error) {
	file, err := k.read(path)
	if err != nil {
		return nil, err
	}
	key, err := abe.ParseUserKey(file.data, k.Schemes...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// retain keeps in memory a user key from before a restore.
func (k *Keeper) retain(path string, old *key) {
	if key, err := abe.ParseUserKey(old.data, k.Schemes...); err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.unstored == nil {
			k.unstored = map[string][]abe.UserKey{}
		}
		k.unstored[path] = append(k.unstored[path], key)
	}
}
