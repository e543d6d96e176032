package responder

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/oscore/contextfile"
)

// Checked is what [Check] finds in a configuration that can be used.
type Checked struct {
	// Trusted is the number of trusted credentials.
	Trusted int
	// Warnings are those that [Start] would log.
	Warnings []string
}

// Check loads what [Start] would, but takes no lock, port or connection, so it
// can run beside a responder.
func Check(config Config) (Checked, error) {
	identity, err := config.load()
	if err != nil {
		return Checked{}, err
	}
	if _, err := config.loadIssuer(identity); err != nil {
		return Checked{}, err
	}
	if config.Objects != "" {
		if err := config.Connector.Check(config.Storage); err != nil {
			return Checked{}, err
		}
	}
	if err := contextfile.Check(config.Contexts...); err != nil {
		return Checked{}, err
	}
	if config.Authority != "" {
		_, err = openAuthority(config.Authority, nil)
	}
	expiring := endpoint.ExpiryWarnings(identity.Expiries(), wallclock.Now())
	return Checked{len(identity.Trust.Credentials()), append(identity.Warnings, expiring...)}, err
}

// load checks c, and reads its keys and trusted credentials.
func (c Config) load() (identity endpoint.Identity, err error) {
	if err := c.validate(); err != nil {
		return identity, err
	}
	if err := c.checkState(); err != nil {
		return identity, err
	}
	return c.loadWithKeptCRLs()
}

func (c Config) loadIdentity() (identity endpoint.Identity, err error) {
	c.AnyPeer = c.Reverse // the rules, not the handshake, say what each peer may do
	if identity, err = c.Load(c.Limits.EDHOCMessage); err != nil {
		return identity, err
	}
	identity.Warnings = append(identity.Warnings, c.doubts(identity)...)
	return identity, nil
}

// loadIssuer returns nil if none is configured.
func (c Config) loadIssuer(identity endpoint.Identity) (*pki.Authority, error) {
	if len(c.Issuer) == 0 {
		return nil, nil
	}
	ca, err := keyfile.LoadAuthority(c.Issuer...)
	if err != nil {
		return nil, fmt.Errorf("issuer: %w", err)
	}
	for _, anchor := range identity.Anchors().Certificates() {
		if slices.ContainsFunc(ca.Chain(), func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubject, anchor.RawSubject) || bytes.Equal(c.RawIssuer, anchor.RawSubject)
		}) {
			return ca, nil
		}
	}
	return nil, errors.New("issuer: what it renews would be refused here; trust its certificate, or its root's")
}

// checkState finds a state folder that cannot be used, and changes nothing.
func (c Config) checkState() error {
	if err := safefile.CheckFolder(c.State); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("state folder: %w", err)
	}
	if c.Authority == "" {
		return c.checkNoMasterKey()
	}
	return nil
}

func openAuthority(dir string, log *slog.Logger) (*gateway.Keys, error) {
	if err := safefile.CheckFolder(dir); err != nil {
		return nil, fmt.Errorf("authority: %w", err)
	}
	a, err := authority.Open(dir, schemes.All()...)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s holds no authority: it has no %s", dir, authority.MasterFile)
	}
	return &gateway.Keys{Authority: a, Logger: log}, err
}
