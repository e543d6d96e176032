package responder

import (
	"context"
	"time"

	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// expiryInterval is how often the log is reminded of what is near its end.
const expiryInterval = 24 * time.Hour

// expiries counts in the peers that have a session, which under a CA are known in no other way.
func (r *Responder) expiries() []endpoint.Expiry {
	var peers []*cred.Credential
	for _, session := range r.server.Sessions() {
		if c := session.Peer.Credential; c != nil {
			peers = append(peers, c)
		}
	}
	return r.identity.Expiries(peers...)
}

func (r *Responder) warnOfExpiries() { r.warn(endpoint.ExpiryWarnings(r.expiries(), wallclock.Now())) }

// watchExpiries warns now, and then daily until the responder closes.
func (r *Responder) watchExpiries() {
	r.warnOfExpiries()
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		daily := time.NewTicker(expiryInterval)
		defer daily.Stop()
		for {
			select {
			case <-daily.C:
				r.warnOfExpiries()
			case <-ctx.Done():
				return
			}
		}
	}()
	r.onClose(func() error {
		stop()
		<-stopped
		return nil
	})
}
