package responder

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/renewal"
	"github.com/tarn/tarn/responder/internal/contacts"
	"github.com/tarn/tarn/responder/internal/monitor"
	"github.com/tarn/tarn/responder/internal/sweep"
)

// Options are what the program decides, where a [Config] is the operator's.
type Options struct {
	// Config is required. It is called once to start, and again for each reload.
	Config func() (Config, error)

	// Handler, if set, answers every path that is not the responder's own: those
	// are under /renewal, and /objects or, with Config.Authority, /abe. Every trusted
	// peer reaches it. Access rules and quotas govern objects only, so the handler
	// decides what each [coap.Request.Peer] may do.
	Handler coap.Handler

	// Logger defaults to one on standard error, with the level and format of
	// the configuration.
	Logger *slog.Logger
	// Trace, if set, is called as well as the hooks that keep the metrics.
	Trace *coap.Trace
}

// A Responder is a running gateway. Its methods may be called concurrently.
type Responder struct {
	// URLs holds those of each address in Config.Listen, UDP first.
	URLs [][]string
	// MetricsURL is empty unless Config.Metrics is set.
	MetricsURL string

	options  Options
	config   Config // as at the start
	log      *slog.Logger
	identity endpoint.Identity
	renewals *renewal.Server
	server   *coap.Server
	objects  *gateway.Objects // nil for an authority
	store    Store            // likewise
	sweeper  *sweep.Sweeper   // likewise
	metrics  *monitor.Metrics // nil unless Config.Metrics is set
	contacts contacts.Table
	failed   chan error // the first listener to fail

	mu          sync.Mutex     // lets one Reload or Close run at a time, and guards the rest
	ruled       bool           // access rules are in force
	distrusting bool           // the distrust setting is in force
	closers     []func() error // to run last first; nil once closed
}

// Run serves until ctx ends or a listener fails, and reloads on SIGHUP. It calls
// ready, unless that is nil, once peers can connect. Ending ctx is a clean stop,
// and no error.
func Run(ctx context.Context, options Options, ready func(*Responder)) (err error) {
	// Ask first, or a SIGHUP that came while starting would end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	r, err := Start(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	if ready != nil {
		ready(r)
	}
	for {
		select {
		case <-hangups:
			_ = r.Reload() // it is logged, and the old configuration serves on
		case err := <-r.Failed():
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// Start returns once peers can connect. The context governs only starting up.
func Start(ctx context.Context, options Options) (*Responder, error) {
	if options.Config == nil {
		return nil, errors.New("responder: Options.Config is required")
	}
	config, err := options.Config()
	if err != nil {
		return nil, err
	}
	log := options.Logger
	if log == nil {
		if log, err = config.Logger(os.Stderr); err != nil {
			return nil, err
		}
	}
	r := &Responder{options: options, config: config, ruled: len(config.Access) > 0, distrusting: len(config.Distrust) > 0, log: log, failed: make(chan error, 1)}
	if err := r.start(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Failed yields the error of a listener that stops before Close.
func (r *Responder) Failed() <-chan error { return r.failed }

// Close stops the responder cleanly. Its sessions stay valid for the next run.
func (r *Responder) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, closer := range slices.Backward(r.closers) {
		err = errors.Join(err, closer())
	}
	r.closers = nil
	return err
}
