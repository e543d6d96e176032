// Package keyfetch keeps current the keys that were fetched from an authority over the air.
//
// A fetched key has a second file beside it, which names its [Source]. A [Keeper] asks that
// authority whether the key is still current, and replaces it if not. It believes no other
// authority and takes no older revision. When the authority is out of reach or refuses, it
// says so and goes on with the key that it has: no reading is lost for want of a key.
package keyfetch

import (
	"context"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
)

// A Keeper has the public keys of a sealer, or the user keys of a reader. A key without a
// source is simply read from its file each time.
//
// Set the fields before the first call. The methods are safe for concurrent use.
type Keeper struct {
	Paths   []string
	Schemes []abe.Scheme
	// Logf is told of each new key, and of the start and the end of each failure. Its
	// arguments may come from a peer. If nil, [log.Printf] is used.
	Logf func(format string, args ...any)

	once  sync.Once
	files []*file

	mu       sync.Mutex               // guards the rest
	watchers []func()                 // to call when a key has been replaced
	to       []abe.Address            // what a new public key must be able to seal to
	unstored map[string][]abe.UserKey // by path: keys from before a restore, where no copy could be written
}

func (k *Keeper) logf(format string, args ...any) {
	if k.Logf == nil {
		log.Printf(format, args...)
		return
	}
	k.Logf(format, args...)
}

// fetched returns the keys that have a source.
func (k *Keeper) fetched() []*file {
	k.once.Do(func() {
		for _, path := range k.Paths {
			source, err := readSource(path)
			if err != nil {
				k.logf("warning: %s is not kept current: %v", path, err)
			}
			// Whoever asks for a key that cannot be read is told why.
			if f := (&file{path: path, source: source, keeper: k}); source != nil && f.reload() == nil {
				k.files = append(k.files, f)
			}
		}
	})
	return k.files
}

// Fetched reports whether any of the keys has a source.
func (k *Keeper) Fetched() bool { return len(k.fetched()) > 0 }

// Check brings the keys up to date once. It waits no longer than a source's timeout for an
// answer, and five times that for a new key.
func (k *Keeper) Check(ctx context.Context) { k.each(func(f *file) { f.checkBriefly(ctx) }) }

// each runs do for all fetched keys at once. It leaves out one that is being checked in the
// background, which may take long.
func (k *Keeper) each(do func(*file)) {
	var wg sync.WaitGroup
	for _, f := range k.fetched() {
		if f.mu.TryLock() {
			wg.Go(func() {
				defer f.mu.Unlock()
				do(f)
			})
		}
	}
	wg.Wait()
}

// Watch checks each key at its source's interval, in the background, until ctx ends. After a
// key has been replaced, and before the authority is told so, it calls changed. That may be
// nil, and must not wait for a check or call Close.
func (k *Keeper) Watch(ctx context.Context, changed func()) {
	if changed != nil {
		k.mu.Lock()
		k.watchers = append(k.watchers, func() {
			if ctx.Err() == nil {
				changed()
			}
		})
		k.mu.Unlock()
	}
	for _, f := range k.fetched() {
		go func() {
			ticker := time.NewTicker(f.interval())
			defer ticker.Stop()
			for {
				select {
				case <-ticker.C:
				case <-ctx.Done():
					k.Close()
					return
				}
				f.mu.Lock()
				f.check(ctx, max(f.interval(), f.timeout()), backgroundTimeout)
				f.mu.Unlock()
			}
		}()
	}
}

func (k *Keeper) notify() {
	k.mu.Lock()
	watchers := slices.Clone(k.watchers)
	k.mu.Unlock()
	for _, changed := range watchers {
		changed()
	}
}

// Close ends the sessions with the authorities. A later check makes new ones.
func (k *Keeper) Close() {
	for _, f := range k.fetched() {
		f.mu.Lock()
		f.disconnect()
		f.mu.Unlock()
	}
}

// read returns a key as it is now, and asks nobody.
func (k *Keeper) read(path string) (*key, error) {
	files := k.fetched()
	if i := slices.IndexFunc(files, func(f *file) bool { return f.path == path }); i >= 0 {
		return files[i].current.Load(), nil
	}
	data, err := authority.ReadKeyFile(path)
	return &key{data: data}, err
}
