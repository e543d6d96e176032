package initiator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/gateway/keyfetch"
)

// WatchKeys returns a [Reception.RefreshedKeys] that loads the files again whenever
// one of them has changed since this call. A pipe cannot be read twice, so with one
// among them it returns nil.
func WatchKeys(paths []string, load func(paths ...string) ([]abe.UserKey, error)) feed.KeySource {
	known := statAll(paths)
	if known == nil {
		return nil
	}
	return func(context.Context, bool) ([]abe.UserKey, error) {
		now := statAll(paths)
		if now == nil || slices.EqualFunc(known, now, unchanged) {
			return nil, nil
		}
		known = now
		return load(paths...)
	}
}

// refreshFor lets an observer's keys catch up with the version of an object that src holds,
// and returns a reader of all of that.
func (r *receiver) refreshFor(ctx context.Context, src io.Reader) (io.Reader, error) {
	if r.RefreshedKeys == nil {
		return src, nil
	}
	var start bytes.Buffer
	header, err := abe.ReadHeader(io.TeeReader(src, &start))
	whole := io.MultiReader(&start, src)
	if err != nil {
		return whole, nil //nolint:nilerr // opening it says what is wrong
	}
	behind := slices.ContainsFunc(r.Opener.Keys, func(key abe.UserKey) bool { return key.Info().Epoch < header.Epoch })
	_, err = r.currentKeys(ctx, behind)
	return whole, err
}

// statAll returns nil unless every path is a regular file.
func statAll(paths []string) (all []fs.FileInfo) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			return nil
		}
		all = append(all, info)
	}
	return all
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// ShowKey lets an authority see the revision of a key, which may be another authority's.
func (c *Conn) ShowKey(ctx context.Context, key abe.KeySummary) error {
	_, err := gateway.CheckKey(ctx, c.Client, key)
	if errors.Is(err, errors.ErrUnsupported) || answered(err, coap.PreconditionFailed) {
		return nil
	}
	return err
}

// RememberSource records beside the key at path that it came from c's authority. The times are
// those of a [keyfetch.Source].
func (c *Conn) RememberSource(ctx context.Context, path string, interval, timeout time.Duration) error {
	session, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	if session.Peer.Credential == nil {
		return fmt.Errorf("%w: it came under a fixed context, which only one process can use", errors.ErrUnsupported)
	}
	return keyfetch.Source{
		Servers: c.Servers, Proxy: c.Proxy, Settings: c.settings.Settings, Authority: session.Peer.Credential.Fingerprint().String(),
		Interval: interval, Timeout: timeout,
	}.Remember(path)
}
