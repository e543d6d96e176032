package gateway

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/tarn/tarn/coap"
)

// list answers with the names under a prefix that the peer may read. It asks
// the store for those alone, so other names cost it nothing.
func (h *Objects) list(c *call) *coap.Response {
	l := &listing{failed: func(err error) { h.logFailure(c, err) }}
	linkOf := c.linker()
	l.next, l.stop = iter.Pull2(func(yield func([]byte, error) bool) {
		for _, prefix := range c.rules.readable(c.Peer, c.name) {
			for o, err := range h.Store.List(c.Context(), prefix) {
				if hasDotSegment(o.Name) {
					continue // the gateway's own, which no peer can ask for
				}
				if errors.Is(err, ErrDamaged) && o.Name != "" {
					h.logFailure(c, fmt.Errorf("%q is left out: %w", o.Name, err)) // it cannot even be deleted
				} else if link := linkOf(o); (link != nil || err != nil) && !yield(link, err) {
					return
				}
			}
		}
	})
	// Fetch the first item now, while a failure can still become a 5.03.
	if link, err, ok := l.next(); err != nil {
		l.stop()
		return h.failure(c, err)
	} else if ok {
		l.pending = link
	}
	resp := content(formatLinks, nil)
	resp.Body = l
	return resp
}

// A listing writes links only as fast as the peer asks for blocks.
type listing struct {
	next    func() (link []byte, err error, ok bool)
	stop    func()
	failed  func(error)
	pending []byte
}

func (l *listing) Read(p []byte) (int, error) {
	if len(l.pending) == 0 {
		link, err, ok := l.next()
		switch {
		case !ok:
			return 0, io.EOF
		case err != nil:
			l.failed(err)
			return 0, ErrUnavailable
		}
		l.pending = append([]byte{','}, link...)
	}
	n := copy(p, l.pending)
	l.pending = l.pending[n:]
	return n, nil
}

func (l *listing) Close() error {
	l.stop()
	return nil
}
