package route

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// NewToken returns a random token or Request-Tag.
func NewToken() []byte {
	token := make([]byte, coapmsg.TokenSize)
	rand.Read(token)
	return token
}

// A Delivery carries one outer request to the server, and its response back.
//
// It may take several messages, for outer blocks or an outer Echo, but they carry
// the same bytes. So a delivery never makes a second request of a protected one.
// Use it from one goroutine: Send, Receive until a response counts, Accept that,
// and Send again unless it is done.
type Delivery struct {
	// Persistent lets each message outlive its retransmissions while the server
	// answers pings. It is for work that is costly to start over.
	Persistent bool
	// BlockSize, if not zero, lowers the route's.
	BlockSize int

	route  *Route
	blocks *transfer.Outer

	// An observation has a token of its own, and its exchange stays open.
	token       []byte
	observation *messaging.Exchange
	observedOn  *link

	echo       []byte // that a challenge asked for
	challenges int

	// These belong to the latest message.
	request  message.Message
	link     *link
	exchange *messaging.Exchange // nil until something has left
	began    time.Time
	acked    bool
}

// Deliver prepares the delivery of req, whose response may have up to limit bytes.
// With a token, more responses can be received until Close.
func (r *Route) Deliver(req message.Message, limit int, token []byte) *Delivery {
	return &Delivery{route: r, blocks: transfer.NewOuter(req, limit), token: token}
}

// Run carries out a delivery whose responses cannot be verified one by one, so
// that the first to come counts.
func (d *Delivery) Run(ctx context.Context) (message.Message, error) {
	defer d.Close()
	for {
		err := d.Send(ctx)
		var resp message.Message
		for err == nil && resp.Code == codes.Empty {
			resp, err = d.Receive(ctx, time.Time{})
		}
		if err != nil {
			return message.Message{}, err
		}
		if done, err := d.Accept(resp); done || err != nil {
			return d.Response(), err
		}
	}
}

// Send sends the next message.
func (d *Delivery) Send(ctx context.Context) error {
	r := d.route
	l, id, err := r.open(ctx)
	if err != nil {
		return err
	}
	fit := r.Fit()
	fit.Window = false // Outer blocks are not authenticated, so no server grants them one.
	if d.BlockSize != 0 {
		fit.BlockSize = min(fit.BlockSize, d.BlockSize)
	}
	m, err := d.blocks.Next(fit)
	if err != nil {
		return err
	}
	m = r.address(m)
	if offered := l.echo.Swap(nil); offered != nil && d.echo == nil {
		d.echo = *offered
	}
	if d.echo != nil {
		m.Options = coapmsg.Set(m.Options, coapmsg.Echo, d.echo)
	}
	observing := d.token != nil && coapmsg.Has(m.Options, message.Observe)
	m.Token = d.token
	if !observing {
		m.Token = NewToken()
	}
	if d.exchange != nil && (observing || d.exchange != d.observation) {
		d.exchange.Close()
	}
	x, err := l.conn.Peer().Start(m, id, r.path.RoundTrip())
	if err != nil {
		l.retire()
		return cmp.Or(context.Cause(r.ctx), err)
	}
	if observing {
		d.observation, d.observedOn = x, l
	}
	x.Impatient = !l.answered.Load() || r.cfg.HasStandby
	if d.Persistent {
		x.PingIDs = &l.ids
	}
	d.request, d.link, d.exchange, d.began, d.acked = m, l, x, time.Now(), l.conn.Peer().Reliable()
	return nil
}

// address adds the options that name the server.
func (r *Route) address(m message.Message) message.Message {
	if !coapmsg.Has(m.Options, message.ProxyURI) {
		for _, o := range r.outer {
			m.Options = coapmsg.Set(m.Options, o.ID, o.Value)
		}
	}
	return m
}

// Request returns the latest message that was sent.
func (d *Delivery) Request() message.Message { return d.request }

// Acknowledged reports whether that message needs no more retransmission, and its
// response is to come separately.
func (d *Delivery) Acknowledged() bool { return d.acked }

// Receive retransmits until something comes: a response, which may be forged, or
// an empty acknowledgement. At the given time, unless that is zero, it returns
// [messaging.ErrQuiet]. It can then be called again.
func (d *Delivery) Receive(ctx context.Context, until time.Time) (message.Message, error) {
	lifetime := d.route.Timers().Lifetime()
	end := d.began.Add(lifetime)
	lastChance := d.acked && (until.IsZero() || end.Before(until))
	if lastChance {
		until = end
	}
	m, err := d.exchange.Next(ctx, until)
	if lastChance && errors.Is(err, messaging.ErrQuiet) {
		err = fmt.Errorf("%w in %v", messaging.ErrTimeout, lifetime)
	}
	if errors.Is(err, messaging.ErrTimeout) && !d.route.callersSocket() || errors.Is(err, messaging.ErrDisconnected) {
		d.link.retire() // The next try gets a new socket, and looks the host up again.
	}
	if err != nil {
		return m, cmp.Or(context.Cause(d.route.ctx), err)
	}
	d.acked = d.acked || m.Code == codes.Empty
	return m, nil
}

// Prod sends the latest message once more, unless it has been acknowledged.
func (d *Delivery) Prod() { d.exchange.Prod() }

// Settle stops the retransmissions, for resp is the answer to the latest message.
// It keeps any Echo value for the next message on the link.
func (d *Delivery) Settle(resp message.Message) {
	if roundTrip, ok := d.exchange.RoundTrip(); ok {
		d.route.path.Measure(roundTrip)
	}
	d.exchange.Settle()
	d.link.answered.Store(true)
	if echo, _ := coapmsg.EchoOf(resp); echo != nil {
		d.link.echo.Store(new(echo))
	}
}

// Accept is Settle for a response that may be a challenge, or one block of several.
// It reports whether the whole response has come.
func (d *Delivery) Accept(resp message.Message) (done bool, err error) {
	d.Settle(resp)
	echo, challenge := coapmsg.EchoOf(resp)
	if challenge && d.challenges < coapmsg.MaxChallenges && !coapmsg.IsProtected(resp) {
		d.echo = echo
		d.challenges++
		return false, nil
	}
	d.echo, d.challenges = nil, 0
	return d.blocks.Accept(resp)
}

// Response returns the whole response, once Accept has reported it.
func (d *Delivery) Response() message.Message { return d.blocks.Response() }

// Notification waits for a further response under the delivery's token. It
// gives up when the socket is replaced.
func (d *Delivery) Notification(ctx context.Context) (message.Message, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.observedOn.ctx, cancel)()
	return d.observation.Next(ctx, time.Time{})
}

// Complete fetches the rest of a notification that a proxy has cut into outer blocks.
func (d *Delivery) Complete(ctx context.Context, first message.Message) (message.Message, error) {
	rest := &Delivery{route: d.route, blocks: d.blocks.Notification()}
	if done, err := rest.blocks.Accept(first); done || err != nil {
		return rest.Response(), err
	}
	return rest.Run(ctx)
}

// Arrived returns when the latest response under the delivery's token came in.
func (d *Delivery) Arrived() time.Time { return d.observation.Arrived() }

// Close has later responses rejected.
func (d *Delivery) Close() {
	for _, x := range []*messaging.Exchange{d.exchange, d.observation} {
		if x != nil {
			x.Close()
		}
	}
}
