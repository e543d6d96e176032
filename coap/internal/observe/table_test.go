package observe

import (
	"context"
	"errors"
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// refusals is a sink that counts them, and is told of nothing else here.
type refusals struct {
	event.Sink
	count int
}

func (r *refusals) Refused(event.Refusal) { r.count++ }

// newTable has room for three observers of size 1, and for two of one peer.
func newTable() (*table, *refusals) {
	t, events := new(table), new(refusals)
	t.setUp(3, 2, events)
	return t, events
}

func newObserver(session uint64, peer, address, token string) *observer {
	o := &observer{
		bySession: observerKey{session: session, token: token},
		byAddress: observerKey{peer: peer, address: address, token: token},
	}
	o.ctx, o.cancel = context.WithCancelCause(context.Background())
	return o
}

func TestEitherKeyCancelsAndNothingIsLeft(t *testing.T) {
	for name, c := range map[string]struct {
		by      *observer
		cancels bool
	}{
		"the session at another address": {newObserver(1, "sensor", "there", "a"), true},
		"the peer under another session": {newObserver(2, "sensor", "here", "a"), true},
		"another peer with the token":    {newObserver(2, "other", "here", "a"), false},
		"another token":                  {newObserver(1, "sensor", "here", "b"), false},
	} {
		server := NewServer(Config{})
		table, o := &server.table, newObserver(1, "sensor", "here", "a")
		o.server, o.call, o.latest = server, &exchange.Call{Session: new(session.Inbound)}, new(representation)
		table.add(o, 1)
		table.cancel(c.by.bySession, c.by.byAddress)
		if cancelled := o.ctx.Err() != nil; cancelled != c.cancels {
			t.Errorf("%s: cancelled is %v", name, cancelled)
		}
		o.end()
		if table.all.Len() != 0 || len(table.byAddress) != 0 {
			t.Errorf("%s: %d observers are still listed, and %d by address", name, table.all.Len(), len(table.byAddress))
		}
	}
}

func TestPeerMakesRoomOnlyAmongItsOwn(t *testing.T) {
	table, events := newTable()
	oldest, neighbour := newObserver(1, "sensor", "here", "a"), newObserver(2, "other", "there", "a")
	for _, o := range []*observer{neighbour, oldest, newObserver(1, "sensor", "here", "b"), newObserver(1, "sensor", "here", "c")} {
		if !table.add(o, 1) {
			t.Fatalf("%v was refused", o.byAddress)
		}
	}
	if cause := context.Cause(oldest.ctx); cause == nil || errors.Is(cause, errDisplaced) || events.count != 1 {
		t.Errorf("the oldest ended with %v and %d refusals, and should end without being asked back", cause, events.count)
	}
	if table.add(newObserver(3, "third", "yonder", "a"), 1) || neighbour.ctx.Err() != nil {
		t.Error("a full table made room at another peer's cost")
	}
	table.all.Clear()
	if cause := context.Cause(neighbour.ctx); !errors.Is(cause, errDisplaced) {
		t.Errorf("at a shutdown the observer ended with %v", cause)
	}
}

func TestOnlyASuccessWithAnotherFormatBreaksIt(t *testing.T) {
	with := func(code codes.Code, format uint32) transfer.Response {
		return transfer.Response{Code: code, Options: coapmsg.SetUint(nil, message.ContentFormat, format)}
	}
	o := new(observer)
	for i, step := range []struct {
		resp  transfer.Response
		keeps bool
	}{
		{transfer.Response{Code: codes.Content}, true},
		{with(codes.Content, 60), true},
		{with(codes.NotFound, 0), true},
		{with(codes.Content, 60), true},
		{with(codes.Content, 0), false},
	} {
		if got := o.keepsFormat(step.resp); got != step.keeps {
			t.Errorf("response %d keeps the format: %v", i, got)
		}
	}
}
