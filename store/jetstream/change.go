package jetstream

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// A head is a record with the message that held it.
type head struct {
	record.Head
	message *message
}

func (s *Objects) readHead(ctx context.Context, name string) (h head, err error) {
	if !record.ValidName(name) {
		return head{message: &message{}}, nil
	}
	h.message, err = s.lastOrDamage(ctx, s.subjects.head(name))
	if err != nil {
		return h, err
	}
	h.Head, err = headOf(h.message)
	h.Restored = h.Restored || s.mayHaveLostEntries(h)
	return h, err
}

func (s *Objects) describe(h head) gateway.Object {
	if h.message != nil && h.Exists() && !h.IsCollection() {
		h.Mark = s.markOf(h.message)
	}
	return h.Object
}

// A change is one attempt to alter a name.
type change struct {
	record.State
	old      head
	usage    *message
	reserved bool // the stream has its reserve, and so may grow

	origin gateway.Mark // of an object that is restored
	inline []byte       // the payload of the new head
	others []*nats.Msg  // stored before the head
	chore  chore        // what the change leaves to be cleared away
}

func (s *Objects) begin(ctx context.Context, name string, owner gateway.Owner) (c *change, err error) {
	c = &change{State: record.State{Price: price}}
	c.Usage, c.usage, err = s.readUsage(ctx, owner)
	if err != nil {
		return nil, err
	}
	c.old, err = s.readHead(ctx, name)
	c.Head = c.old.Head
	return c, err
}

// readUsage returns an owner's usage with the message that held it.
func (s *Objects) readUsage(ctx context.Context, owner gateway.Owner) (u record.Usage, m *message, err error) {
	if m, err = s.lastOrDamage(ctx, s.subjects.usage(owner)); err != nil {
		return u, m, err
	}
	if u, err = recordOf(m, record.DecodeUsage); err != nil {
		return u, m, err
	}
	u.Overhead, err = strconv.ParseInt(m.Header.Get(overheadHeader), 10, 64)
	if err != nil {
		_, least := price("") // the first release wrote it last
		u.Overhead = u.Items * least
	}
	return u, m, nil
}

// usageMessage returns what stores u in place of old.
func usageMessage(old *message, owner gateway.Owner, u record.Usage) *nats.Msg {
	m := replacing(old, nil)
	setRecord(m, owner, u.Encode())
	if u.Items == 0 { // an estimate may have left a remainder
		u.Overhead = 0
	}
	m.Header.Set(overheadHeader, strconv.FormatInt(max(u.Overhead, 0), 10))
	return m
}

// alter has edit apply a rule to the state of a name, and stores the result if
// nobody else has changed that name or that owner's usage meanwhile. Otherwise
// it starts again. A refusal from edit must be final.
func (s *Objects) alter(ctx context.Context, name string, owner gateway.Owner, edit func(context.Context, *change) error) (old record.Head, err error) {
	var c *change
	err = s.confirming(ctx, func(confirmed bool) error {
		return s.retry(ctx, func(ctx context.Context) (err error) {
			if err := s.turns[owner[0]].Acquire(ctx, 1); err != nil {
				return err
			}
			defer s.turns[owner[0]].Release(1)
			if c, err = s.begin(ctx, name, owner); err != nil {
				return err
			}
			return s.attempt(ctx, owner, c, edit, confirmed)
		})
	})
	if err != nil {
		return old, err
	}
	_ = s.finish(context.WithoutCancel(ctx), c.chore) // or a later Expire will
	return c.old.Head, nil
}

func (s *Objects) attempt(ctx context.Context, owner gateway.Owner, c *change, edit func(context.Context, *change) error, confirmed bool) error {
	before := c.Usage.Cost()
	err := edit(ctx, c)
	_, refused := errors.AsType[final](err)
	unchanged := err == nil && c.Head == c.old.Head && c.inline == nil
	switch {
	case !confirmed && (refused || unchanged):
		return refuse(errUnconfirmed)
	case err != nil || unchanged:
		return err
	}
	growth := c.Usage.Cost() - before
	if growth > 0 && (!c.reserved || c.Room.Known && c.Room.Bytes < 0) {
		return refuse(record.ErrFull)
	}
	if err := s.store(ctx, owner, c); err != nil {
		return s.whenFull(ctx, err, growth <= 0)
	}
	s.gauge.spend(max(growth, 0))
	return nil
}

// mayGrow is called by an edit that may add to the stream.
func (s *Objects) mayGrow(ctx context.Context, c *change) (err error) {
	c.Room, c.reserved, err = s.room(ctx)
	return err
}

// asRestore waits for the turn of a write that is part of a restore.
func (s *Objects) asRestore() (done func()) {
	s.restores <- struct{}{}
	return func() { <-s.restores }
}

// refuse makes a rule's error final.
func refuse(err error) error {
	if err == nil {
		return nil
	}
	return final{err}
}

func (s *Objects) store(ctx context.Context, owner gateway.Owner, c *change) (err error) {
	if c.old.HasBody() && c.old.Body != c.Head.Body {
		c.chore.filters = append(c.chore.filters, s.subjects.chunks(c.old.Body))
	}
	if c.old.IsCollection() && c.Head.First != c.old.First {
		c.chore.filters = append(c.chore.filters, s.subjects.entries(c.old.Name), s.subjects.ids(c.old.Name))
	}
	if c.old.IsCollection() && !c.Head.Exists() {
		if err := s.retire(ctx, c); err != nil {
			return err
		}
	}
	if err := s.checkBeforeWrite(ctx); err != nil {
		return err
	}
	if err := s.heedRepair(ctx, c); err != nil {
		return err
	}
	head := c.headMessage(owner)
	batch := slices.Concat(c.others, []*nats.Msg{usageMessage(c.usage, owner, c.Usage), head})
	if c.chore.message == nil && len(c.chore.filters) > 0 {
		c.chore.message = &message{Subject: s.subjects.chore(record.NewBodyID())}
	}
	var afterHead uint64
	if c.chore.message != nil {
		batch, afterHead = append(batch, c.chore.next()), 1
	}
	sequence, err := s.commit(ctx, batch)
	if c.chore.message != nil {
		c.chore.message = &message{Subject: c.chore.message.Subject, Sequence: sequence}
	}
	if err == nil {
		s.witness.noteHead(head.Subject, sequence-afterHead, head.Header)
	}
	return err
}

// readRetired returns [record.State.Retired] with the message that held it. Few
// changes need it, so begin does not read it.
func (s *Objects) readRetired(ctx context.Context) (uint64, *message, error) {
	m, err := s.lastOrDamage(ctx, s.subjects.retired())
	if err != nil {
		return 0, m, err
	}
	cursor, err := recordOf(m, record.DecodeRetired)
	return cursor, m, err
}

// retire makes a change that removes a collection record its last cursor too.
func (s *Objects) retire(ctx context.Context, c *change) error {
	stored, old, err := s.readRetired(ctx)
	if err != nil || stored >= c.Retired {
		return err
	}
	c.others = append(c.others, retiredMessage(old, c.old.Owner, c.Retired))
	return nil
}

// retiredMessage returns what stores [record.State.Retired] in place of old.
func retiredMessage(old *message, by gateway.Owner, cursor uint64) *nats.Msg {
	m := replacing(old, nil)
	setRecord(m, by, record.EncodeRetired(cursor))
	return m
}

func (c *change) headMessage(owner gateway.Owner) *nats.Msg {
	m := replacing(c.old.message, c.inline)
	switch {
	case !c.Head.Exists():
		// The subject cannot be emptied within a batch, and watchers need a message.
		m.Header.Set(kindHeader, "deleted")
		m.Header.Set(ownerHeader, owner.String())
		return m
	case c.Head.IsCollection():
		m.Header.Set(kindHeader, "collection")
	default:
		m.Header.Set(kindHeader, "object")
	}
	if c.Head.HasBody() {
		m.Header.Set(bodyHeader, c.Head.Body.String())
	}
	setOrigin(m, c.origin)
	setHead(m, c.Head)
	return m
}
