package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
	"sync"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/packed"
	"github.com/tarn/tarn/store/internal/record"
	"github.com/tarn/tarn/store/internal/watch"
)

// A page is what one transaction reads or removes, so that other writers never wait for
// long. It ends once it has reached either bound.
const pageSize, pageBytes = 256, 128 << 10

// Objects is a [gateway.Store] in a folder. The file objects.db holds every
// record and small bodies; each large body is a file with a random name under
// bodies/, so no name that a peer chooses ever becomes a path. All of it has checksums.
type Objects struct {
	db       *packed.DB
	bodies   bodyFolder
	feed     uint32 // the Feed of every Mark
	floor    uint64 // the least Sequence to give out
	accounts accounts
	room     func() int64 // what the disk has left
	trash    collector
	lostIDs  sync.Map // by a collection's number; each sweep clears it, as damage may spread
	watchers watch.Hub
	unlock   func()
}

var _ gateway.Store = (*Objects)(nil)

// Put implements [gateway.Store].
func (s *Objects) Put(_ context.Context, o gateway.Object, body io.Reader, options gateway.PutOptions) (created bool, err error) {
	var before *change
	if err := s.view(func(tx *packed.Tx) (err error) {
		before, err = s.begin(tx, o.Name, o.Owner)
		return err
	}); err != nil {
		return false, err
	}
	u := &upload{store: s, head: record.Head{Object: o}, restored: options.Restored}
	defer u.end()
	if err := u.receive(before.Admit(o, body, options)); err != nil {
		return false, err
	}
	err = s.change(o.Name, o.Owner, func(c *change) error {
		created = !c.Head.Exists()
		if u.head.HasBody() {
			c.Room.Bytes += u.head.Size // which the file has taken already
		}
		return c.put(u.head, u.content, options)
	})
	return created && err == nil, err
}

// Get implements [gateway.Store].
func (s *Objects) Get(_ context.Context, name string) (gateway.Object, gateway.Body, error) {
	var previous record.BodyID
	for {
		var h head
		var content []byte
		err := s.view(func(tx *packed.Tx) (err error) {
			if h, err = readHead(tx, name); err == nil && h.Exists() && !h.IsCollection() {
				content, err = readPieces(tx, itemKey(h.number, 0))
			}
			return err
		})
		o := s.describe(h)
		switch {
		case err != nil:
			return o, nil, err
		case !h.Exists():
			return gateway.Object{}, nil, gateway.ErrNotFound
		case !h.HasBody():
			body, err := h.InlineBody(content)
			return o, body, err
		}
		body, err := s.bodies.open(h.Head, content)
		switch {
		case !errors.Is(err, fs.ErrNotExist):
			return o, body, err
		case h.Body == previous:
			return o, nil, record.Unavailable(record.Damaged("its body %s is missing", s.bodies.path(h.Body)))
		}
		previous = h.Body // it may have been replaced since its head was read
	}
}

func (s *Objects) describe(h head) gateway.Object {
	if h.Exists() && !h.IsCollection() {
		h.Mark = gateway.Mark{Feed: s.feed, Sequence: h.number}
	}
	return h.Object
}

// Delete implements [gateway.Store]. The room of a collection's entries comes back a little later.
func (s *Objects) Delete(_ context.Context, name string, owner gateway.Owner) error {
	return s.change(name, owner, func(c *change) error { return c.Delete(owner) })
}

// Transfer implements [gateway.Store]. It rewrites one record, however much the name holds.
func (s *Objects) Transfer(_ context.Context, name string, from, to gateway.Owner) error {
	return s.change(name, from, func(c *change) error {
		_, err := c.Transfer(from, to) // the accounts follow the head
		return err
	})
}

// List implements [gateway.Store]. It yields names in order.
func (s *Objects) List(ctx context.Context, prefix string) iter.Seq2[gateway.Object, error] {
	return func(yield func(gateway.Object, error) bool) {
		for h, err := range s.heads(ctx, prefix) {
			if (err != nil || h.Exists()) && !yield(s.describe(h), err) {
				return
			}
		}
	}
}

// heads yields the heads whose names start with prefix, those of removed names included.
func (s *Objects) heads(ctx context.Context, prefix string) iter.Seq2[head, error] {
	return func(yield func(head, error) bool) {
		end := packed.Above(nameKey(prefix))
		for at := nameKey(prefix); at < end; {
			var page []record.Found[head]
			err := s.view(func(tx *packed.Tx) error {
				page, at = readHeads(tx, at, end)
				return nil
			})
			if !record.YieldFound(page, errors.Join(err, ctx.Err()), yield) {
				return
			}
		}
	}
}

// readHeads returns a page of the heads from one key up to another, and where the next starts.
func readHeads(tx *packed.Tx, from, to string) (page []record.Found[head], next string) {
	for r, err := range tx.Scan(from, to) {
		var h head
		if err != nil {
			from, err = r.Key, fmt.Errorf("%s: %w", describeLoss(r.Key), err)
		} else {
			from = r.Key + "\x00"
			h, err = decodeHead(r)
		}
		if page = append(page, record.Found[head]{Item: h, Damage: record.Unavailable(err)}); len(page) == pageSize {
			return page, from
		}
	}
	return page, to
}

func describeLoss(end string) string {
	if name, ok := strings.CutPrefix(end, namesTable); ok {
		return fmt.Sprintf("some names up to %q", strings.TrimSuffix(name, "\x00"))
	}
	return "some names"
}

// Watch implements [gateway.Store].
func (s *Objects) Watch(name string, changed func()) (stop func()) {
	return s.watchers.Watch(name, changed)
}

// Check returns nil if the store can take writes. It makes one.
func (s *Objects) Check(context.Context) error {
	return record.Unavailable(s.db.Update(func(tx *packed.Tx) error {
		c, err := readCounters(tx)
		if err == nil {
			c.write(tx)
		}
		return err
	}))
}

func (s *Objects) view(read func(*packed.Tx) error) error { return record.Unavailable(s.db.View(read)) }
