package responder

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/renewal"
	"github.com/tarn/tarn/responder/internal/listen"
	"github.com/tarn/tarn/responder/internal/monitor"
	"github.com/tarn/tarn/responder/internal/sweep"
	"github.com/tarn/tarn/store"
)

// shutdownGrace is how long handlers get to finish.
const shutdownGrace = 5 * time.Second

// start opens each part in turn, and notes how to close it.
func (r *Responder) start(ctx context.Context) error {
	c := r.config
	identity, err := c.load()
	if err != nil {
		return err
	}
	issuer, err := c.loadIssuer(identity)
	if err != nil {
		return err
	}
	r.identity = identity
	r.renewals = &renewal.Server{Identity: identity, Logger: r.log}
	r.renewals.SetIssuer(issuer)
	r.warn(identity.Warnings)
	if len(c.Trust) > 0 && identity.Trust.Empty() {
		r.log.Warn("no credential is trusted yet; add some and send SIGHUP")
	}
	r.server = &coap.Server{
		EDHOC: identity.EDHOC, SessionLifetime: c.SessionLifetime, Resumptions: c.Resumptions,
		Combine: c.CombineMode(), Reverse: c.Reverse,
		Transmission: c.Transmission(), Limits: c.Limits, Logger: r.log, Trace: r.options.Trace,
	}
	if err := r.openState(ctx); err != nil {
		return err
	}
	r.keepCRLs() // now that the state folder is ours alone
	if c.Metrics != "" {
		r.metrics = monitor.New(r.server)
		r.metrics.WatchExpiries(r.expiries)
		r.server.Trace = r.metrics.Trace(r.options.Trace)
	}
	r.keepContacts()
	if err := r.server.Start(); err != nil {
		return err
	}
	r.onClose(r.shutdown)
	r.watchExpiries()
	if err := r.serveAdmin(); err != nil {
		// Some file systems hold no sockets. Devices should be served all the same.
		r.log.Warn(`"tarn admin" will not reach this responder`, "error", err)
	}
	if err := r.serveMetrics(); err != nil {
		return err
	}
	return r.serveCoAP()
}

func (r *Responder) onClose(f func() error) { r.closers = append(r.closers, f) }

func (r *Responder) warn(warnings []string) {
	for _, warning := range warnings {
		r.log.Warn(warning)
	}
}

// openState gives the server its sessions and its handler.
func (r *Responder) openState(ctx context.Context) error {
	if r.config.Authority != "" {
		keys, err := openAuthority(r.config.Authority, r.log)
		if err != nil {
			return err
		}
		if err := r.route("abe", keys); err != nil {
			return err
		}
		return r.openSessions()
	}
	r.objects = &gateway.Objects{Logger: r.log}
	if err := r.route("objects", r.objects); err != nil {
		return err
	}
	if err := r.openSessions(); err != nil {
		return err
	}
	return r.openObjects(ctx)
}

func (r *Responder) route(root string, own resources) (err error) {
	r.renewals.Next, err = newRoutes(root, own, r.options.Handler)
	r.server.Handler = r.renewals
	return err
}

func (r *Responder) openSessions() error {
	sessions, err := store.OpenSessions(r.config.State)
	if err != nil {
		return err
	}
	r.onClose(sessions.Close)
	contexts, err := r.config.OpenContexts()
	if err != nil {
		return err
	}
	r.onClose(contexts.Close)
	r.warn(contexts.Warnings)
	r.server.Store, r.server.Fixed = sessions, contexts.Fixed
	return nil
}

func (r *Responder) openObjects(ctx context.Context) error {
	objects, err := r.config.open(ctx, r.log, orCreate)
	if err != nil {
		return err
	}
	r.onClose(objects.Close)
	r.store, r.objects.Store = objects, objects
	if err := r.objects.SetRules(r.config.rules()); err != nil {
		return err
	}
	r.sweeper = sweep.Start(r.objects.Expire, sweep.Interval(r.config.Quotas), r.log)
	r.onClose(r.sweeper.Stop)
	return nil
}

func (r *Responder) serveMetrics() error {
	address, err := listen.MetricsAddress(r.config.Metrics)
	if err != nil || address == "" {
		return err
	}
	l, err := listen.TCP(address)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w", err)
	}
	r.MetricsURL = "http://" + l.Addr().String() + "/metrics"
	r.serveHTTP(l, r.metrics.Server(r.checkStore))
	return nil
}

func (r *Responder) checkStore(ctx context.Context) error {
	if r.store == nil {
		return nil
	}
	err := r.store.Check(ctx)
	if err != nil {
		r.log.Warn("not ready", "error", err)
	}
	return err
}

func (r *Responder) serveCoAP() error {
	var all []listen.Sockets
	for _, text := range r.config.Listen {
		place, err := listen.Parse(text)
		if err != nil {
			return err
		}
		s, err := place.Open(r.log)
		if err != nil {
			return err
		}
		// Shutdown notifies the observers through these sockets, so they close last.
		r.closers = slices.Insert(r.closers, 0, s.Close)
		all, r.URLs = append(all, s), append(r.URLs, s.URLs())
	}
	for _, s := range all {
		if s.Datagrams != nil {
			r.serve(func() error { return r.server.Serve(s.Datagrams) })
		}
		if s.TCP != nil {
			r.serve(func() error { return r.server.ServeTCP(s.TCP) })
		}
	}
	return nil
}

func (r *Responder) serveHTTP(l net.Listener, server *http.Server) {
	server.ReadHeaderTimeout, server.IdleTimeout = 10*time.Second, 2*time.Minute
	server.ErrorLog = slog.NewLogLogger(r.log.Handler(), slog.LevelWarn)
	r.onClose(func() error {
		err := server.Close()
		_ = l.Close() // the server knows of it only once Serve has begun
		return err
	})
	r.serve(func() error { return server.Serve(l) })
}

// serve runs a listener's loop, and reports it if it is the first to fail.
func (r *Responder) serve(loop func() error) {
	go func() {
		err := loop()
		if errors.Is(err, coap.ErrServerClosed) || errors.Is(err, http.ErrServerClosed) {
			return
		}
		select {
		case r.failed <- err:
		default:
		}
	}()
}

func (r *Responder) shutdown() error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	if err := r.server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	r.log.Warn("stopped with requests still under way")
	return r.server.Close()
}
