package jetstream

import (
	"context"
	"io"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// pageSize is the number of messages that are asked for at once.
const pageSize = 16

// Put implements [gateway.Store].
func (s *Objects) Put(ctx context.Context, o gateway.Object, body io.Reader, options gateway.PutOptions) (created bool, err error) {
	if options.Restored {
		defer s.asRestore()()
	}
	before, err := s.beforeUpload(ctx, o, options)
	if err != nil {
		return false, err
	}
	u := &upload{store: s, head: record.Head{Object: o}, keeps: before.Usage.Cost(), restored: options.Restored}
	defer func() {
		if err != nil && u.pending.message != nil {
			_ = s.abandon(context.WithoutCancel(ctx), u.pending) // or a later Expire will
		}
	}()
	if err := u.receive(ctx, before.Admit(o, body, options)); err != nil {
		return false, err
	}
	old, err := s.alter(ctx, o.Name, o.Owner, func(ctx context.Context, c *change) error {
		if err := s.mayGrow(ctx, c); err != nil {
			return err
		}
		c.inline, c.chore.message = u.inline, u.pending.message
		if u.head.HasBody() {
			c.Room.Bytes += u.head.Size // which its chunks have taken already
		}
		if options.Restored {
			c.origin = o.Mark
		}
		return refuse(c.Put(u.head, options))
	})
	return err == nil && !old.Exists(), err
}

// beforeUpload returns a state by which to refuse an upload early.
func (s *Objects) beforeUpload(ctx context.Context, o gateway.Object, options gateway.PutOptions) (c *change, err error) {
	err = s.confirming(ctx, func(confirmed bool) error {
		return s.retry(ctx, func(ctx context.Context) (err error) {
			if c, err = s.begin(ctx, o.Name, o.Owner); err != nil {
				return err
			}
			if trial := c.State; !confirmed && trial.Put(record.Head{Object: o}, options) != nil {
				return refuse(errUnconfirmed)
			}
			return nil
		})
	})
	return c, err
}

// Get implements [gateway.Store]. The context governs reading the body too.
func (s *Objects) Get(ctx context.Context, name string) (gateway.Object, gateway.Body, error) {
	if err := s.confirmLeader(ctx); err != nil {
		return gateway.Object{}, nil, err
	}
	h, err := s.fetchHead(ctx, name)
	switch {
	case err != nil:
		return gateway.Object{}, nil, err
	case !h.Exists():
		return gateway.Object{}, nil, gateway.ErrNotFound
	case !h.HasBody():
		body, err := h.InlineBody(h.message.Data)
		return s.describe(h), body, err
	}
	return s.describe(h), &download{ctx: ctx, store: s, head: h.Head, index: -1}, nil
}

func (s *Objects) fetchHead(ctx context.Context, name string) (h head, err error) {
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		h, err = s.readHead(ctx, name)
		return err
	})
	return h, err
}

// Delete implements [gateway.Store].
func (s *Objects) Delete(ctx context.Context, name string, owner gateway.Owner) error {
	_, err := s.alter(ctx, name, owner, func(_ context.Context, c *change) error { return refuse(c.Delete(owner)) })
	return err
}

// List implements [gateway.Store]. It holds the names in memory, and fetches
// the rest as it goes.
func (s *Objects) List(ctx context.Context, prefix string) iter.Seq2[gateway.Object, error] {
	return func(yield func(gateway.Object, error) bool) {
		for h, err := range s.heads(ctx, prefix) {
			if (err != nil || h.Exists()) && !yield(s.describe(h), err) {
				return
			}
		}
	}
}

// heads yields the heads under a prefix, those of deleted names included.
// Reading the stream in its own order would miss a name that is written meanwhile.
func (s *Objects) heads(ctx context.Context, prefix string) iter.Seq2[head, error] {
	return func(yield func(head, error) bool) {
		var subjects []string
		err := s.confirmLeader(ctx)
		if err == nil {
			subjects, err = s.matching(ctx, s.subjects.headsUnder(prefix))
		}
		if err != nil {
			yield(head{}, err)
			return
		}
		var names []string
		for _, subject := range subjects {
			if name := s.subjects.nameOf(subject); strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
		slices.Sort(names) // a name with a spare may be there twice
		for batch := range slices.Chunk(slices.Compact(names), pageSize) {
			page, err := inParallel(len(batch), func(i int) (record.Found[head], error) {
				name := batch[i]
				h, err := s.fetchHead(ctx, name)
				if record.IsDamage(err) {
					s.noteDamage(ctx, name)
					return record.Found[head]{Item: head{Head: record.Named(name)}, Damage: err}, nil
				}
				return record.Found[head]{Item: h}, err
			})
			if !record.YieldFound(page, err, yield) {
				return
			}
		}
	}
}

func inParallel[T any](n int, fetch func(i int) (T, error)) ([]T, error) {
	results := make([]T, n)
	var group errgroup.Group
	for i := range results {
		group.Go(func() (err error) {
			results[i], err = fetch(i)
			return err
		})
	}
	return results, group.Wait()
}
