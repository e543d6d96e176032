package responder

import (
	"errors"
	"reflect"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/responder/internal/sweep"
)

// Reload calls Options.Config again, and applies the keys with their profiles, the trust
// and distrust, the issuer, the access rules and the quotas that it returns: all of them or,
// if anything is wrong, none. A peer that is no longer trusted loses its sessions, tickets
// and observations before Reload returns. Other settings take a restart.
// The outcome is logged and counted as well as returned.
func (r *Responder) Reload() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.reload()
	r.metrics.Reloaded(err)
	if err != nil {
		r.log.Error("reload failed; the old rules and trust stay", "error", err)
	}
	return err
}

func (r *Responder) reload() error {
	if r.closers == nil {
		return coap.ErrServerClosed
	}
	next, err := r.options.Config()
	if err != nil {
		return err
	}
	if err := next.validate(); err != nil {
		return err
	}
	if len(next.Trust) == 0 && len(r.config.Trust) > 0 {
		return endpoint.ErrNoTrust
	}
	// A file that is cut short, as it is while being saved, often still parses.
	if r.ruled && len(next.Access) == 0 {
		return errors.New("no access rule is left, which would allow everything; restart if that is meant")
	}
	if r.distrusting && next.Distrust == nil {
		return errors.New("distrust is no longer set, which would let the distrusted back in; set it to an empty list if that is meant")
	}
	if (next.Authority == "") != (r.config.Authority == "") {
		return errors.New("a change between storing objects and serving an authority takes a restart")
	}
	applied := r.config.reloaded(next)
	identity, err := applied.loadIdentity()
	if err != nil {
		return err
	}
	issuer, err := applied.loadIssuer(identity)
	if err != nil {
		return err
	}
	if err := r.identity.CheckSuccessor(identity); err != nil {
		return err
	}
	// Rules go first, so that no new peer is ever served under the old ones.
	if r.objects != nil {
		if err := r.objects.SetRules(next.rules()); err != nil {
			return err
		}
		r.sweeper.Hasten(sweep.Interval(next.Quotas))
	}
	r.ruled = len(next.Access) > 0
	if err := r.identity.Replace(identity); err != nil {
		return err
	}
	r.keepCRLs()
	r.distrusting = len(next.Distrust) > 0
	r.renewals.SetIssuer(issuer)
	if err := r.server.CheckSessions(); err != nil {
		// The next start checks each stored session too.
		r.log.Warn("ended sessions are still in the state folder", "error", err)
	}
	r.warn(identity.Warnings)
	r.warnOfExpiries()
	if !reflect.DeepEqual(applied, next) {
		r.log.Warn("settings other than keys, trust, access and quota have changed, and take a restart")
	}
	r.log.Info("reloaded", "credentials", len(identity.Trust.Credentials()), "access_rules", len(next.Access), "quotas", len(next.Quotas))
	return nil
}

// reloaded returns c with those settings of next that a reload applies.
func (c Config) reloaded(next Config) Config {
	c.Keys, c.OldKeys, c.Profiles, c.Methods, c.Suites = next.Keys, next.OldKeys, next.Profiles, next.Methods, next.Suites
	c.Trust, c.Distrust, c.Issuer = next.Trust, next.Distrust, next.Issuer
	c.Access, c.Quotas, c.warnings = next.Access, next.Quotas, next.warnings
	return c
}
