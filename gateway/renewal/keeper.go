package renewal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

const (
	// watchInterval is how often the files are looked at.
	watchInterval = 10 * time.Second
	// pause is the least time between two fetches of the same news.
	pause = 10 * time.Minute
)

// A Keeper keeps the key and the trust of one client current. Set its fields before
// calling any method.
type Keeper struct {
	Client *coap.Client
	// Identity is what Settings.Load returned. Its EDHOC is the client's.
	Settings endpoint.Settings
	Identity endpoint.Identity
	// Changed, if set, is told in a sentence of each change. Failed, if set, is told why one
	// that Start set off was not made; the old credentials then stay in use.
	Changed func(what string)
	Failed  func(error)

	mu    sync.Mutex // lets one change run at a time, and guards files
	files string     // as they were when they were last loaded

	server  atomic.Pointer[cred.Credential] // of the latest response
	waiting atomic.Uint32                   // news that is yet to be fetched
}

// Start has the client fetch its news whenever a response says that there is some, and
// take up the changes that others make to the files of its key, trust and distrust. Call it
// before the client's first request, once its Trace is set.
//
// Call stop before closing the client. It waits for the news to be fetched, so that even a
// program that sends one request is kept current.
//
// Start does nothing if one of the files is a pipe or a device, which can be read only once.
func (k *Keeper) Start(ctx context.Context) (stop func()) {
	var err error
	k.files, err = k.describeFiles()
	if err != nil {
		return func() {}
	}
	told, stopping := make(chan struct{}, 1), make(chan struct{})
	k.listen(told)
	var running sync.WaitGroup
	running.Go(func() { k.run(ctx, told, stopping) })
	return func() {
		close(stopping)
		running.Wait()
	}
}

func (k *Keeper) listen(told chan<- struct{}) {
	var trace coap.Trace
	if k.Client.Trace != nil {
		trace = *k.Client.Trace
	}
	next := trace.Message
	trace.Message = func(m coap.Message) {
		k.server.Store(m.Peer.Credential)
		if value, ok := m.Options.Uint(optionNews); ok && !m.Sent {
			k.waiting.Or(value)
			select {
			case told <- struct{}{}:
			default:
			}
		}
		if next != nil {
			next(m)
		}
	}
	k.Client.Trace = &trace
}

func (k *Keeper) run(ctx context.Context, told, stopping <-chan struct{}) {
	watch := time.NewTicker(watchInterval)
	defer watch.Stop()
	fetched := map[news]time.Time{}
	for {
		select {
		case <-told:
			k.fetchNews(ctx, fetched)
		case <-watch.C:
			k.report(k.Reload(ctx))
		case <-stopping:
			k.fetchNews(ctx, fetched)
			return
		case <-ctx.Done():
			return
		}
	}
}

func (k *Keeper) fetchNews(ctx context.Context, fetched map[news]time.Time) {
	waiting, now := news(k.waiting.Swap(0)), wallclock.Now()
	server := k.server.Load() // A renewal ends the session, and forgets it.
	due := func(kind news) bool {
		if waiting&kind == 0 || now.Sub(fetched[kind]).Abs() < pause {
			return false
		}
		fetched[kind] = now
		return true
	}
	if due(newCertificate) && slices.ContainsFunc(k.Identity.EDHOC.Keys(), sendsChain) {
		_, err := k.RenewCertificate(ctx)
		k.report(err)
	}
	if server != nil && k.pins(server) && due(newServerKey) {
		_, err := k.LearnSuccessor(ctx)
		k.report(err)
	}
}

func (k *Keeper) report(err error) {
	if err != nil && k.Failed != nil {
		k.Failed(err)
	}
}

func (k *Keeper) changedf(format string, args ...any) {
	if k.Changed != nil {
		k.Changed(fmt.Sprintf(format, args...))
	}
}

// Reload takes up the files if they have changed. A session ends if our credential is now
// another, or its server is no longer trusted.
func (k *Keeper) Reload(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if files, _ := k.describeFiles(); files == k.files { // Loading reports what is wrong.
		return nil
	}
	if err := k.reload(ctx); err != nil {
		return fmt.Errorf("the key and trust stay as they were: %w", err)
	}
	return nil
}

func (k *Keeper) reload(ctx context.Context) (err error) {
	k.files, err = k.describeFiles()
	if err != nil {
		return err
	}
	next, err := k.Settings.Load(0)
	if err != nil {
		return err
	}
	e := k.Identity.EDHOC
	sameKeys := slices.EqualFunc(e.Keys(), next.EDHOC.Keys(), func(a, b *cred.Key) bool {
		return a.Credential().Equal(b.Credential()) && slices.Equal(a.ID().Bytes(), b.ID().Bytes())
	})
	if err := k.Identity.Replace(next); err != nil {
		return err
	}
	if server := k.server.Load(); sameKeys && (server == nil || e.Check(server) == nil) {
		return nil
	}
	k.server.Store(nil)
	return k.Client.Reauthenticate(ctx)
}

var errNotAFile = errors.New("a pipe or a device cannot be read again")

// describeFiles returns a text that changes whenever one of the files does.
func (k *Keeper) describeFiles() (string, error) {
	var text strings.Builder
	describe := func(info fs.FileInfo) { fmt.Fprintln(&text, info.Name(), info.Size(), info.ModTime().UnixNano()) }
	for _, entry := range slices.Concat(k.Settings.Keys, k.Settings.Trust, k.Settings.Distrust) {
		if _, ok := keyfile.ParseFingerprint(entry); ok {
			continue
		}
		path := strings.TrimPrefix(entry, keyfile.CAPrefix)
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return "", err
		case info.Mode().IsRegular():
			describe(info)
		case !info.IsDir():
			return "", fmt.Errorf("%s: %w", path, errNotAFile)
		}
		inside, _ := os.ReadDir(path) // A file has nothing inside.
		for _, e := range inside {
			if info, err := e.Info(); err == nil {
				describe(info)
			}
		}
	}
	return text.String(), nil
}
