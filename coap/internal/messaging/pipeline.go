package messaging

import (
	"context"
	"time"

	"github.com/plgd-dev/go-coap/v3/message"
)

// A Pipeline has many requests outstanding, and sends each of them once. Its owner
// decides what is lost. Use it from one goroutine at a time, and Close it.
type Pipeline struct {
	to    Remote
	inbox inbox
	open  map[string]*registration // by token
}

// Pipeline returns one in which up to n answers can wait.
func (r Remote) Pipeline(n int) *Pipeline {
	return &Pipeline{to: r, inbox: make(inbox, n), open: map[string]*registration{}}
}

// Send sends a request under the given ID. It is confirmable, so that the response is
// piggybacked and takes no ID of the server's.
func (p *Pipeline) Send(m message.Message, id uint16) {
	m.Type, m.MessageID = message.Confirmable, int32(id)
	g := new(registration)
	g.register(p.to, m, p.inbox)
	p.Forget(m.Token)
	p.open[g.token] = g
	buffer := sendBuffers.Get().(*[]byte)
	defer sendBuffers.Put(buffer)
	if data, err := p.to.conn.transport.encode(*buffer, m); err == nil {
		_ = p.to.write(data) // A failure is a loss, or else Receive reports it.
	}
}

// Poll returns an answer that has come, which may be forged or empty.
func (p *Pipeline) Poll() (Arrival, bool) { return p.inbox.poll() }

// Receive waits for one, or returns [ErrQuiet] at the given time.
func (p *Pipeline) Receive(ctx context.Context, until time.Time) (Arrival, error) {
	return p.inbox.receive(ctx, p.to.conn, until)
}

// Forget has later answers under a token rejected.
func (p *Pipeline) Forget(token message.Token) {
	if g := p.open[string(token)]; g != nil {
		g.unregister()
		delete(p.open, g.token)
	}
}

// Close forgets every request.
func (p *Pipeline) Close() {
	for _, g := range p.open {
		g.unregister()
	}
	clear(p.open)
}
