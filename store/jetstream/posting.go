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

// A posting is one attempt to add entries. Each of their messages is stored on condition of
// what its subject holds, which is nearly always nothing. Only an attempt after a failed one is
// careful, and looks for a message that is still to be purged or that the server cannot read.
type posting struct {
	store   *Objects
	name    string
	careful bool
	ids     map[string]*message // the message of each ID that has been looked up
}

// finder looks up the IDs of entries for [record.State.Append], a page at a time.
func (p *posting) finder(ctx context.Context, h record.Head, entries []gateway.Entry) func(int) (*gateway.Entry, error) {
	var page []*gateway.Entry
	var messages [pageSize]*message
	return func(i int) (_ *gateway.Entry, err error) {
		if i%pageSize == 0 {
			page, err = inParallel(min(pageSize, len(entries)-i), func(j int) (e *gateway.Entry, err error) {
				messages[j], e, err = p.find(ctx, h, entries[i+j].ID)
				return e, err
			})
		}
		p.ids[entries[i].ID] = messages[i%pageSize]
		return page[i%pageSize], err
	}
}

func (p *posting) find(ctx context.Context, h record.Head, id string) (m *message, e *gateway.Entry, err error) {
	s := p.store
	m = &message{Subject: s.subjects.id(p.name, id)}
	switch {
	case !validID(id):
	case p.careful:
		m, err = s.lastOrDamage(ctx, m.Subject)
	case h.IsCollection():
		m, err = s.last(ctx, m.Subject)
	}
	if err == nil {
		e, err = s.readEntryByID(ctx, h, id, m)
	}
	if errors.Is(err, record.ErrLostEntries) {
		return m, nil, nil // so it can be posted again
	}
	return m, e, err
}

// messages returns what stores entries. Each ID comes first, so that purging up to an
// entry takes it too.
func (p *posting) messages(ctx context.Context, entries []gateway.Entry) (all []*nats.Msg, _ error) {
	for page := range slices.Chunk(entries, pageSize) {
		olds, err := inParallel(len(page), func(i int) (*message, error) {
			subject := p.store.subjects.entry(p.name, page[i].Cursor)
			if p.careful {
				return p.store.lastOrDamage(ctx, subject)
			}
			return &message{Subject: subject}, nil
		})
		if err != nil {
			return nil, err
		}
		for i, e := range page {
			all = append(all, replacing(p.ids[e.ID], strconv.AppendUint(nil, e.Cursor, 10)), entryMessage(olds[i], e))
		}
	}
	return all, nil
}

func entryMessage(old *message, e gateway.Entry) *nats.Msg {
	m := replacing(old, e.Data)
	if e.Restored {
		setOrigin(m, e.Mark)
	}
	e.Data = nil
	setRecord(m, e.Writer, record.EncodeEntry(e))
	setFormat(m, e.Format)
	return m
}
