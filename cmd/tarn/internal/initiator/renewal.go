package initiator

import (
	"context"

	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/gateway/renewal"
)

func (c *Conn) newKeeper(s endpoint.Settings, identity endpoint.Identity) *renewal.Keeper {
	return &renewal.Keeper{
		Client: c.Client, Settings: s, Identity: identity,
		Changed: func(what string) { c.remarkf("%s", what) },
		Failed:  func(err error) { c.remarkf("warning: %v", err) },
	}
}

// KeepCredentials keeps the key and the trust current until c is closed. Call it once Trace is set.
func (c *Conn) KeepCredentials(ctx context.Context) {
	if c.keeper == nil {
		return
	}
	stop := c.keeper.Start(ctx)
	c.closers = append(c.closers, func() error {
		stop()
		return nil
	})
}

// Renew fetches a newer certificate and the responder's new key, and reports whether there was either.
func (c *Conn) Renew(ctx context.Context) (changed bool, _ error) {
	if c.keeper == nil {
		return false, endpoint.Invalid("an --oscore-context has nothing to renew")
	}
	renewed, err := c.keeper.RenewCertificate(ctx)
	if err != nil {
		return false, err
	}
	learned, err := c.keeper.LearnSuccessor(ctx)
	return renewed || learned, err
}
