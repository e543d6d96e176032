// Package census is for the tests that damage a store's files. It asks every kind of
// question, so that the answers before and after can be compared.
package census

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"testing"

	"github.com/tarn/tarn/gateway"
)

// A Census has the answers by question. It has none where the store reported damage.
type Census map[string]string

// Take reads some objects and collections, every seventh decimal ID below ids, the listing and the feed.
func Take(t *testing.T, s gateway.Store, objects, collections []string, ids int) Census {
	t.Helper()
	c, ctx := Census{}, t.Context()
	for _, name := range objects {
		o, body, err := s.Get(ctx, name)
		var data []byte
		if err == nil {
			data, err = io.ReadAll(io.NewSectionReader(body, 0, o.Size))
			err = errors.Join(err, body.Close())
		}
		c.note(t, "get "+name, fmt.Sprint(o, string(data)), err)
	}
	for _, name := range collections {
		collect(t, c, "entries "+name, s.Entries(ctx, name, 0), func(e gateway.Entry) any { return e.Cursor })
		for id := 0; id < ids; id += 7 {
			e, err := s.Entry(ctx, name, strconv.Itoa(id))
			c.note(t, fmt.Sprint("entry ", name, " ", id), e, err)
		}
	}
	collect(t, c, "list", s.List(ctx, ""), func(o gateway.Object) any { return o.Name })
	collect(t, c, "feed", changes(s.Feed(ctx, "", gateway.FeedCursor{})), func(c gateway.Change) any { return fmt.Sprint(c.Kind, c.Cursor) })
	return c
}

// changes leaves out the end of a feed, which any write of the store's own moves on.
func changes(feed iter.Seq2[gateway.Change, error]) iter.Seq2[gateway.Change, error] {
	return func(yield func(gateway.Change, error) bool) {
		for c, err := range feed {
			if err == nil && c.Kind == gateway.CaughtUp || !yield(c, err) {
				return
			}
		}
	}
}

func (c Census) note(t *testing.T, question string, answer any, err error) {
	t.Helper()
	switch {
	case errors.Is(err, gateway.ErrDamaged):
	case err == nil || errors.Is(err, gateway.ErrNotFound):
		c[question] = fmt.Sprint(answer, err)
	default:
		t.Fatalf("%s: %v", question, err)
	}
}

// collect notes each item under its own key, and all of them together unless there is damage.
func collect[T any](t *testing.T, c Census, question string, items iter.Seq2[T, error], key func(T) any) {
	t.Helper()
	var keys []any
	var failure error
	for item, err := range items {
		if failure = errors.Join(failure, err); err == nil {
			keys = append(keys, key(item))
			c.note(t, fmt.Sprint(question, " ", key(item)), item, nil)
		}
	}
	c.note(t, question, keys, failure)
}
