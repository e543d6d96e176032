package responder

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/responder/internal/listen"
)

// Config is everything that an operator decides. Get one from [ReadConfig], or
// change the [Defaults]. Each tag is a key of the file, which docs/configuration.md
// describes.
type Config struct {
	endpoint.Settings
	Storage
	// Listen holds each HOST:PORT at which to serve UDP and TCP, or a coap:// or
	// coap+tcp:// URL for one of them, or a coap+uart:// URL for a serial port.
	Listen []string `toml:"listen"`
	// Authority, if set, is the folder of an authority whose keys to hand out.
	// Such a responder stores no objects.
	Authority string `toml:"authority"`
	// Issuer, if set, has the files of a CA with which to renew its certificates over the air.
	Issuer []string `toml:"issuer"`
	// Metrics, if set, is the [HOST:]PORT of /metrics, /healthz and /readyz.
	Metrics string      `toml:"metrics"`
	Limits  coap.Limits `toml:"limits"`

	// Access says who may do what under /objects. If it is nil,
	// [gateway.DefaultRules] hold.
	Access []gateway.Grant
	// Quotas say how much each peer may keep, and for how long.
	Quotas []gateway.Allowance

	warnings []string // about the way that the file was written
}

// Defaults returns the configuration of a responder without flags or a file.
// It lacks only keys and trust.
func Defaults() Config {
	c := Config{Settings: endpoint.Defaults(), Listen: []string{"127.0.0.1:5683"}}
	c.State, c.LogLevel = "./tarn-state", "info"
	return c
}

var errNoAccess = errors.New("an empty list of access rules would allow nothing; add a rule, or leave the list out to let every trusted peer in")

// validate makes the checks that need no file.
func (c Config) validate() error {
	switch {
	case c.Authority != "" && (c.Objects != "" || len(c.Access)+len(c.Quotas) > 0):
		return endpoint.Invalid("a responder with --authority stores no objects, so it takes no --objects, access rules or quotas")
	case len(c.Listen) == 0:
		return endpoint.Invalid("there is no address to listen on")
	case c.Access != nil && len(c.Access) == 0:
		return errNoAccess
	case c.Peer != "":
		return endpoint.Invalid("a responder serves every peer that it trusts, so it takes no Peer")
	}
	for _, text := range c.Listen {
		if _, err := listen.Parse(text); err != nil {
			return err
		}
	}
	if err := c.Limits.Validate(); err != nil {
		return fmt.Errorf("limits: %w", err)
	}
	_, err := listen.MetricsAddress(c.Metrics)
	return cmp.Or(c.Validate(), c.Storage.validate(), err, c.rules().Validate())
}

func (c Config) rules() gateway.Rules {
	rules := gateway.Rules{Grants: c.Access, Allowances: c.Quotas}
	if c.Access == nil {
		rules.Grants = gateway.DefaultRules().Grants
	}
	return rules
}
