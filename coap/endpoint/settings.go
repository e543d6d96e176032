// Package endpoint turns settings, as a command line or a configuration file
// gives them, into what a [coap.Client] or a [coap.Server] needs: keys, trust,
// fixed contexts, timers and a logger. "tarn initiator" and the responder both
// start from it. A program that has its keys in hand does not need it.
package endpoint

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"math"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/internal/congestion"
	"github.com/tarn/tarn/coap/internal/session"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Settings say who an endpoint is, whom it trusts and how it talks. Each tag is
// the name of a flag, and of a key in the responder's configuration file.
type Settings struct {
	Keys     []string `toml:"key"`
	OldKeys  []string `toml:"old-key"` // as in [edhoc.Config]
	Trust    []string `toml:"trust"`
	Distrust []string `toml:"distrust"` // as [keyfile.LoadTrustExcept] takes it
	Contexts []string `toml:"oscore-context"`
	Peer     string   `toml:"-"`
	AnyPeer  bool     `toml:"-"` // as in [edhoc.Config]; never for a client

	Profiles        []string `toml:"profile"`
	Methods         []string `toml:"method"`
	Suites          []string `toml:"suite"`
	Send            string   `toml:"send"`
	PostQuantumOnly bool     `toml:"post-quantum-only"`
	Message4        bool     `toml:"message-4"`
	Grease          bool     `toml:"grease"`
	Reverse         bool     `toml:"reverse"`
	Combine         string   `toml:"combine"`

	SessionLifetime time.Duration `toml:"session-lifetime"`
	Resumptions     int           `toml:"resumptions"`
	AckTimeout      time.Duration `toml:"ack-timeout"`
	MaxBackoff      time.Duration `toml:"max-backoff"`
	MaxRetransmit   int           `toml:"max-retransmit"`
	BlockSize       int           `toml:"block-size"`
	Window          int           `toml:"window"`
	KeepAlive       time.Duration `toml:"keep-alive"`

	LogLevel  string `toml:"log-level"`
	LogFormat string `toml:"log-format"`
}

// Defaults returns the settings that hold unless a flag or a file says otherwise.
func Defaults() Settings {
	return Settings{
		Combine:         "standard",
		SessionLifetime: coap.DefaultSessionLifetime,
		Resumptions:     6, // so a full handshake each week
		AckTimeout:      coapmsg.DefaultAckTimeout,
		MaxRetransmit:   coapmsg.DefaultMaxRetransmit,
		BlockSize:       coapmsg.MaxBlockSize,
		Window:          congestion.MaxWindow,
		LogLevel:        "off",
		LogFormat:       "text",
	}
}

// A SettingError is a setting that cannot be right, whatever the files hold.
type SettingError struct{ error }

func (e *SettingError) Unwrap() error { return e.error }

// Invalid returns a *SettingError.
func Invalid(format string, args ...any) error { return &SettingError{fmt.Errorf(format, args...)} }

var combineModes = map[string]coap.Combine{
	"standard": coap.CombineStandard, "never": coap.CombineNever, "extended": coap.CombineExtended,
}

// Validate makes the checks that need no file.
func (s Settings) Validate() error {
	_, knownMode := combineModes[s.Combine]
	_, logErr := s.Logger(io.Discard)
	switch {
	case len(s.Keys) == 0 && len(s.Contexts) == 0:
		return Invalid("--key is required, or --oscore-context for a peer without EDHOC")
	case len(s.Keys) == 0 && (len(s.Trust) > 0 || s.Peer != "" || len(s.Profiles)+len(s.Methods)+len(s.Suites) > 0):
		return Invalid("--trust, --peer, --profile, --method and --suite are for EDHOC, and need --key")
	case len(s.Keys) == 0 && len(s.OldKeys)+len(s.Distrust) > 0:
		return Invalid("--old-key and --distrust are for EDHOC, and need --key")
	case s.PostQuantumOnly && len(s.Contexts) > 0:
		return Invalid("--post-quantum-only cannot vouch for the key of an --oscore-context")
	case !knownMode:
		return Invalid("combine is standard, never or extended, not %q", s.Combine)
	case s.MaxRetransmit < 0:
		return Invalid("max-retransmit cannot be negative")
	case s.Resumptions < 0 || s.Resumptions > session.MaxResumptions:
		return Invalid("resumptions is from 0 to %d, not %d", session.MaxResumptions, s.Resumptions)
	case s.BlockSize == 0 || s.Window == 0 || s.AckTimeout == 0 || s.SessionLifetime == 0:
		return Invalid("block-size, window, ack-timeout and session-lifetime cannot be zero")
	}
	if err := s.Transmission().Validate(); err != nil {
		return &SettingError{err}
	}
	return logErr
}

// Transmission returns the timers and the block size.
func (s Settings) Transmission() coap.Transmission {
	return coap.Transmission{
		AckTimeout:    s.AckTimeout,
		MaxRetransmit: cmp.Or(s.MaxRetransmit, -1), // where zero would mean the default
		MaxBackoff:    s.MaxBackoff,
		BlockSize:     s.BlockSize,
		Window:        s.Window,
		KeepAlive:     s.KeepAlive,
	}
}

// CombineMode returns the meaning of s.Combine.
func (s Settings) CombineMode() coap.Combine { return combineModes[s.Combine] }

// Logger returns a logger that writes to w.
func (s Settings) Logger(w io.Writer) (*slog.Logger, error) {
	level := slog.Level(math.MaxInt32)
	if s.LogLevel != "off" && level.UnmarshalText([]byte(s.LogLevel)) != nil {
		return nil, Invalid("log-level is debug, info, warn, error or off, not %q", s.LogLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); s.LogFormat {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, Invalid("log-format is text or json, not %q", s.LogFormat)
}

// profiles returns each named profile, or else each key's own, with every
// combination of the methods and suites that override it.
func (s Settings) profiles(keys []*cred.Key) (all []edhoc.Profile, err error) {
	var bases []edhoc.Profile
	for _, name := range s.Profiles {
		p, err := edhoc.ParseProfile(name)
		if err != nil {
			return nil, &SettingError{err}
		}
		bases = append(bases, p)
	}
	if len(s.Profiles) == 0 {
		for _, key := range keys {
			p, err := edhoc.ProfileOf(key)
			if err != nil {
				return nil, err
			}
			bases = append(bases, p)
		}
	}
	for _, base := range bases {
		for _, method := range orUnchanged(s.Methods) {
			for _, suite := range orUnchanged(s.Suites) {
				p, err := edhoc.ChangeProfile(base, method, suite)
				if err != nil {
					return nil, &SettingError{err}
				}
				all = append(all, p)
			}
		}
	}
	return all, nil
}

func orUnchanged(overrides []string) []string {
	if len(overrides) == 0 {
		return []string{""}
	}
	return overrides
}
