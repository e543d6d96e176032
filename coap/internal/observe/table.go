package observe

import (
	"errors"
	"sync"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/coap/internal/event"
	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/proof"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// A table has the observations that a server has registered.
//
// A registration replaces or cancels the one that has the same token and request,
// and comes from the same client (RFC 7641, Section 4.1). That is so if it has the
// same session, at whatever address, or the same credential and address, under
// whatever session. The token is not authenticated, so alone it must not end an
// observation (RFC 8613, Section 4.1.3.5).
type table struct {
	all quota.Table[observerKey, *observer] // by session

	mu        sync.Mutex // guards byAddress
	byAddress map[observerKey]*observer
}

// An observerKey has either a session, or a peer and an address.
type observerKey struct {
	session       uint64
	peer, address string
	token         string
	request       uint64
}

// observerKeys are the same for a registration and its cancellation (RFC 7641, Section 3.6).
func observerKeys(c *exchange.Call, req message.Message) (bySession, byAddress observerKey) {
	req.Options = coapmsg.Without(transfer.Strip(req.Options), message.Observe, message.ETag, message.Size1)
	token, digest := string(c.Token()), proof.Digest(req)
	return observerKey{session: c.Session.Serial, token: token, request: digest},
		observerKey{peer: c.Session.Peer.ID, address: c.From().Key(), token: token, request: digest}
}

// errDisplaced ends an observation that its peer still wants.
var errDisplaced = errors.New("the observation was displaced")

func (t *table) setUp(bytes, bytesPerPeer int, events event.Sink) {
	t.byAddress = map[observerKey]*observer{}
	t.all.Total.Bytes, t.all.PerOwner.Bytes, t.all.RefuseWhenFull = bytes, bytesPerPeer, true
	t.all.Dropped = func(_ observerKey, o *observer, why quota.Reason) {
		switch why {
		case quota.Replaced:
			o.cancel(nil)
		case quota.OverOwner:
			// No 5.03 is sent, or the peer would register again and displace its next oldest.
			events.Refused(event.LimitObservers)
			o.cancel(nil)
		default:
			o.cancel(errDisplaced)
		}
	}
}

// cancel ends the observation that either key names.
func (t *table) cancel(bySession, byAddress observerKey) {
	if o, ok := t.all.Peek(bySession); ok {
		t.remove(o)
	}
	t.mu.Lock()
	o := t.byAddress[byAddress]
	t.mu.Unlock()
	if o != nil {
		t.remove(o)
	}
}

// add reports false if there is no room.
func (t *table) add(o *observer, size int) bool {
	if !t.all.Put(o.bySession, o.byAddress.peer, o, size) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byAddress[o.byAddress] = o
	return true
}

func (t *table) remove(o *observer) {
	o.cancel(nil)
	t.all.Remove(o.bySession, o)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byAddress[o.byAddress] == o {
		delete(t.byAddress, o.byAddress)
	}
}
