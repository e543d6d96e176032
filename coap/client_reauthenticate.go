package coap

import (
	"context"

	"github.com/tarn/tarn/coap/internal/session"
)

// Reauthenticate ends the client's sessions and deletes its tickets, so that the next
// request makes a full handshake. Call it once the key or the trust of [Client.EDHOC] has
// been replaced: a server ends a session when the certificate that made it expires.
// Transfers that have begun go on.
func (c *Client) Reauthenticate(ctx context.Context) error {
	running, err := c.start()
	if err != nil {
		return err
	}
	for _, u := range running.upstreams {
		slot, err := u.route.Acquire(ctx)
		if err != nil {
			return err
		}
		if s := u.session.Load(); s != nil && !s.Fixed() {
			u.end(s, session.EndedByRequest)
		}
		running.sessions.Tickets().Forget(u.route.Server())
		slot.Release()
	}
	return nil
}
