package forward

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session"
	"github.com/eclipse/paho.golang/paho/session/state"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/feed"
)

const (
	keepAliveSeconds = 60
	// publishOverhead is the most that a PUBLISH of ours has besides its topic and payload.
	publishOverhead = 10
	// maxPacketSize is the protocol's own limit (MQTT 5.0, Section 2.1.4).
	maxPacketSize = 1<<28 - 1
)

// A broker is an MQTT backend. It needs version 5, since under 3.1.1 a broker may acknowledge
// a message that it drops for lack of permission.
type broker struct {
	label, address, base string
	tls                  *tls.Config // nil for plain TCP
	options              Options
	link                 *link // nil while there is none
}

func newBroker(u *url.URL, config *tls.Config, o Options) (Backend, error) {
	if o.TokenFile != "" {
		return nil, errors.New("an MQTT broker takes a login, not a token")
	}
	if _, _, err := o.login(); err != nil {
		return nil, err
	}
	base, err := baseTopic(u)
	if err != nil {
		return nil, err
	}
	port := "1883"
	if config != nil {
		port = "8883"
	}
	o.ClientID = cmp.Or(o.ClientID, "tarn"+rand.Text()[:19]) // every broker takes 23 letters and digits
	return &broker{
		label: u.Scheme + "://" + u.Host, address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)),
		base: base, tls: config, options: o,
	}, nil
}

// Deliver takes a reading for rejected only if it was so when sent alone, since a broker that
// hangs up does not say over which message.
func (b *broker) Deliver(ctx context.Context, readings []feed.Reading) (taken int, _ error) {
	byName := func(r feed.Reading) string { return topicOf(b.base, r.Name) }
	// A name may make a topic that the broker refuses, and its notice must still get through.
	lastResort := func(r feed.Reading) string {
		if r.Rejected {
			return b.base
		}
		return byName(r)
	}
	for taken < len(readings) {
		more, err := b.send(ctx, readings[taken:], byName)
		taken += more
		if errors.Is(err, feed.ErrRejected) {
			more, err = b.send(ctx, readings[taken:taken+1], lastResort)
			taken += more
		}
		if err != nil {
			return taken, err
		}
	}
	return taken, nil
}

// send drops the connection after any failure. The reader's cursor is the only state, so
// each connection starts clean.
func (b *broker) send(ctx context.Context, readings []feed.Reading, topic func(feed.Reading) string) (taken int, err error) {
	if b.link != nil && b.link.isLost() {
		b.drop()
	}
	if b.link == nil {
		b.link, err = b.connect(ctx)
	}
	if err == nil {
		taken, err = b.link.publishAll(ctx, readings, topic)
	}
	if err != nil {
		b.drop()
		return taken, fmt.Errorf("%s: %w", b.label, err)
	}
	return taken, nil
}

func (b *broker) drop() {
	if b.link != nil {
		_ = b.link.conn.Close() // it may be closed already
		b.link = nil
	}
}

func (b *broker) Close() error {
	if b.link != nil && !b.link.isLost() {
		// All has been acknowledged, so this is only a courtesy.
		_ = b.link.conn.SetWriteDeadline(time.Now().Add(time.Second))
		_ = b.link.client.Disconnect(&paho.Disconnect{})
	}
	b.drop()
	return nil
}

func (b *broker) connect(ctx context.Context) (*link, error) {
	user, password, err := b.options.login()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeFor(0))
	defer cancel()
	dial := new(net.Dialer).DialContext
	if b.tls != nil {
		dial = (&tls.Dialer{Config: b.tls}).DialContext
	}
	conn, err := dial(ctx, "tcp", b.address)
	if err != nil {
		return nil, linkError(err)
	}
	l := &link{conn: conn, session: &ackSession{SessionManager: state.NewInMemory()}, ended: make(chan error, 1), maxSize: maxPacketSize}
	l.client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn), Session: l.session, PacketTimeout: timeFor(0),
		OnClientError:      func(err error) { l.end(linkError(err)) },
		OnServerDisconnect: func(d *paho.Disconnect) { l.end(reasonError("hung up", d.ReasonCode)) },
	})
	ack, err := l.client.Connect(ctx, &paho.Connect{
		ClientID: b.options.ClientID, CleanStart: true, KeepAlive: keepAliveSeconds,
		Username: user, UsernameFlag: user != "", Password: []byte(password), PasswordFlag: password != "",
	})
	switch {
	case ack != nil && ack.ReasonCode != 0:
		err = reasonError("refused the connection", ack.ReasonCode)
	case err != nil:
		err = linkError(fmt.Errorf("no answer in MQTT 5: %w", err))
	case ack.Properties != nil && ack.Properties.MaximumPacketSize != nil:
		l.maxSize = min(l.maxSize, int64(*ack.Properties.MaximumPacketSize))
	}
	if err != nil {
		_ = conn.Close() // it may be closed already
		return nil, err
	}
	return l, nil
}

// A link is one connection to a broker.
type link struct {
	conn    net.Conn
	client  *paho.Client
	session *ackSession
	maxSize int64      // of a packet
	ended   chan error // yields the first cause of its end
}

// An ackSession shows where the latest message's acknowledgement will arrive. Paho itself
// either waits for each or reports none, and messages sent from many goroutines lose their order.
type ackSession struct {
	session.SessionManager
	latest <-chan packets.ControlPacket
}

func (s *ackSession) AddToSession(ctx context.Context, p session.Packet) (_ <-chan packets.ControlPacket, err error) {
	s.latest, err = s.SessionManager.AddToSession(ctx, p)
	return s.latest, err
}

func (l *link) end(cause error) {
	select {
	case l.ended <- cause:
	default:
	}
}

func (l *link) isLost() bool {
	select {
	case <-l.client.Done():
		return true
	default:
		return false
	}
}

// publishAll sends in order, as far ahead as the broker's Receive Maximum allows, and then
// counts the acknowledgements.
func (l *link) publishAll(ctx context.Context, readings []feed.Reading, topic func(feed.Reading) string) (taken int, _ error) {
	defer context.AfterFunc(ctx, func() { _ = l.conn.Close() })() // which ends a write that is blocked
	var acks []<-chan packets.ControlPacket
	var unsent error
	sent := 0
	for _, reading := range readings {
		size, err := l.publish(ctx, topic(reading), reading)
		if err != nil {
			unsent = err
			break
		}
		acks, sent = append(acks, l.session.latest), sent+size
	}
	for _, ack := range acks {
		if err := l.await(ctx, ack, timeFor(sent)); err != nil {
			return taken, err
		}
		taken++
	}
	return taken, unsent
}

func (l *link) publish(ctx context.Context, topic string, reading feed.Reading) (size int, _ error) {
	payload, err := reading.MarshalJSON()
	if err != nil {
		return 0, err
	}
	size = len(topic) + len(payload) + publishOverhead
	if int64(size) > l.maxSize {
		return 0, fmt.Errorf("%w: it takes %d bytes, and the broker's limit is %d", feed.ErrRejected, size, l.maxSize)
	}
	if err := l.conn.SetWriteDeadline(time.Now().Add(timeFor(size))); err != nil {
		return 0, linkError(err)
	}
	defer l.conn.SetWriteDeadline(time.Time{}) //nolint:errcheck // then the next ping fails too
	_, err = l.client.PublishWithOptions(ctx, &paho.Publish{Topic: topic, QoS: 1, Payload: payload}, paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
	if err == nil || errors.Is(err, paho.ErrInvalidArguments) { // as when the broker has no QoS 1
		return size, err
	}
	return 0, linkError(err)
}

func (l *link) await(ctx context.Context, ack <-chan packets.ControlPacket, patience time.Duration) error {
	var answer packets.ControlPacket
	var cause error
	select {
	case answer = <-ack:
	case cause = <-l.ended:
	case <-time.After(patience):
		cause = coap.TryLater(fmt.Errorf("no acknowledgement in %v", patience))
	case <-ctx.Done():
		cause = context.Cause(ctx)
	}
	if cause != nil {
		select {
		case answer = <-ack: // it came first
			l.end(cause)
		default:
			return cause
		}
	}
	puback, ok := answer.Content.(*packets.Puback)
	switch {
	case !ok: // the session has ended, and Paho is about to say why
		return l.cause()
	case puback.ReasonCode >= firstFailure:
		return reasonError("refused a message", puback.ReasonCode)
	}
	return nil
}

func (l *link) cause() error {
	select {
	case cause := <-l.ended:
		return cause
	case <-time.After(time.Second):
		return coap.TryLater(errors.New("the connection was lost"))
	}
}
