package keyfetch

import (
	"context"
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

// PublicKeys returns the public keys as they are now, and asks nobody.
func (k *Keeper) PublicKeys() ([]abe.PublicKey, error) { return k.publicKeys(k.read) }

func (k *Keeper) publicKeys(read func(path string) ([]byte, error)) ([]abe.PublicKey, error) {
	keys := make([]abe.PublicKey, len(k.Paths))
	for i, path := range k.Paths {
		data, err := read(path)
		if err != nil {
			return nil, err
		}
		if keys[i], err = abe.ParsePublicKey(data, k.Schemes...); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return keys, nil
}

// checkUsable fails if next, in f's place, would stop a sealer that works. It would if an
// attribute of the policy has been renamed, or a restored authority has forgotten it.
func (k *Keeper) checkUsable(f *file, next *key) error {
	if _, err := abe.ParseKeyFile(next.data, k.Schemes...); err != nil || next.Kind != abe.KindPublicKey {
		return err
	}
	k.mu.Lock()
	addresses := slices.Clone(k.to)
	k.mu.Unlock()
	withNext := func(path string) ([]byte, error) {
		if path == f.path {
			return next.data, nil
		}
		return k.read(path)
	}
	for _, to := range addresses {
		if err := k.trySealing(to, withNext); err != nil && k.trySealing(to, k.read) == nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) trySealing(to abe.Address, read func(string) ([]byte, error)) error {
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
	data, err := k.read(path)
	if err != nil {
		return nil, err
	}
	key, err := abe.ParseUserKey(data, k.Schemes...)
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
