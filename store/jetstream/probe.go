package jetstream

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// The servers' limit is sought among sizes from 1 MiB to 64 TiB, each 4% above the last.
	leastRoom, stepsToDouble, probeSteps = 1 << 20, 16, 26*stepsToDouble + 1
	// closeEnough is how many steps may be left when a search is cut short. That wastes up to about a quarter of the room.
	closeEnough = 7

	probeSuffix = "_PROBE"
	// probePatience is short, since servers do not answer a request that a user may not make.
	probePatience = 10 * time.Second
	// probeWait is about how long an answer may take at first, besides its round trip. Servers
	// drop a request about a stream that another gateway changes or deletes meanwhile.
	probeWait = 300 * time.Millisecond

	// The stream's metadata say which gateway has it, and for how long at most.
	holderKey, leaseKey = "holder", "lease"
)

// probeLimit returns about how much the servers would let a new stream hold, or 0 if that
// cannot be found out. Without the system account they do not tell their max_file_store, but
// they refuse a max_bytes above it. That is tried on an empty stream, since a limit that is too
// low would drop messages. The error is for such a stream that is left with room reserved.
//
// Gateways that start together take turns with it. Two streams would see each other's
// reservations, and a lone server miscounts those when two changes to one stream overlap.
func (s *Objects) probeLimit(ctx context.Context, js natsjs.JetStream) (int64, error) {
	roundTrip, _ := js.Conn().RTT() // without it, the wait has to grow by itself
	p := &probe{store: s, js: js, wait: probeWait + 2*roundTrip, taken: -1, refused: probeSteps, config: natsjs.StreamConfig{
		Name:        s.config.Name + probeSuffix,
		Description: "Tarn is measuring the room; this stream can be deleted",
		Replicas:    s.config.Replicas,
		Placement:   s.config.Placement,
		// To make the stream and to search may each take the store's timeout.
		Metadata: map[string]string{holderKey: rand.Text(), leaseKey: (2 * s.timeout).String()},
	}}
	if p.awaitTurn(ctx) == nil {
		p.search(ctx)
	}
	if err := p.leave(context.WithoutCancel(ctx)); err != nil {
		return 0, fmt.Errorf("the stream %s reserves the servers' room, and could not be deleted: %w", p.config.Name, err)
	}
	if p.taken < 0 || p.refused-p.taken > closeEnough {
		return 0, nil
	}
	return sizeAt(p.taken), nil
}

func sizeAt(step int) int64 { return int64(leastRoom * math.Exp2(float64(step)/stepsToDouble)) }

// A probe is a search for the largest max_bytes that the servers allow.
type probe struct {
	store  *Objects
	js     natsjs.JetStream
	config natsjs.StreamConfig
	wait   time.Duration // for one answer

	holder string    // the other gateway that had the stream when we last looked
	since  time.Time // when we first saw that

	claimed, changed bool // we have asked to, and the servers may have done so
	taken, refused   int  // the steps between which the limit lies
}

// awaitTurn returns once the stream is ours.
func (p *probe) awaitTurn(ctx context.Context) error {
	for {
		var ours bool
		patience, cancel := context.WithTimeout(ctx, probePatience)
		err := p.store.retryEvery(patience, p.store.timeout, func(ctx context.Context) (err error) {
			ours, err = p.claim(ctx)
			return err
		})
		cancel()
		if ours || err != nil {
			return err
		}
		time.Sleep(mathrand.N(probeWait))
	}
}

// claim makes the stream unless another gateway has it. It takes over one that has been abandoned.
func (p *probe) claim(ctx context.Context) (ours bool, _ error) {
	info, err := p.look(ctx)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		p.claimed = true
		err = p.ask(ctx, func(ctx context.Context) error {
			_, err := p.js.CreateStream(ctx, p.config)
			return err
		})
		if errors.Is(err, natsjs.ErrStreamNameAlreadyInUse) {
			return false, nil
		}
		return err == nil, err
	}
	switch {
	case err != nil:
		return false, err
	case info.Config.Description != p.config.Description:
		return false, final{errors.New("the name is that of somebody else's stream")}
	case p.holds(info):
		return true, nil
	case p.isAbandoned(info):
		return false, p.takeOver(ctx, info.Config)
	}
	return false, nil
}

func (p *probe) holds(info *natsjs.StreamInfo) bool {
	return info.Config.Metadata[holderKey] == p.config.Metadata[holderKey]
}

// takeOver makes us the holder, and waits for any other gateway that is doing the same. The
// next look shows who came last. Deleting the stream instead could hit the next one.
func (p *probe) takeOver(ctx context.Context, config natsjs.StreamConfig) error {
	config.Metadata, p.claimed, p.changed = p.config.Metadata, true, true
	defer time.Sleep(2 * p.wait)
	return unlessGone(p.update(ctx, config))
}

// isAbandoned goes by our own clock, as those of two servers may differ.
func (p *probe) isAbandoned(info *natsjs.StreamInfo) bool {
	if holder := info.Config.Metadata[holderKey]; holder != p.holder || p.since.IsZero() {
		p.holder, p.since = holder, time.Now()
	}
	lease, _ := time.ParseDuration(info.Config.Metadata[leaseKey]) // without one, it has run out
	return time.Since(p.since) >= lease
}

// search narrows the steps down for as long as the servers answer, and the store's timeout lasts.
func (p *probe) search(ctx context.Context) {
	_ = p.store.retryEvery(ctx, p.store.timeout, func(ctx context.Context) error { // the steps show how far it got
		for p.refused-p.taken > 1 {
			step := (p.taken + p.refused) / 2
			switch err := p.resize(ctx, sizeAt(step)); {
			case err == nil:
				p.taken = step
			case isFull(err):
				p.refused = step
			default:
				return err
			}
		}
		return nil
	})
}

// leave deletes the stream if it is ours, or at least has it reserve nothing.
func (p *probe) leave(ctx context.Context) error {
	if !p.claimed {
		return nil
	}
	ifOurs := func(act func(context.Context) error) error {
		return p.store.retryEvery(ctx, p.store.timeout, func(ctx context.Context) error {
			info, err := p.look(ctx)
			if err == nil && p.holds(info) {
				return act(ctx)
			}
			return unlessGone(err)
		})
	}
	err := ifOurs(p.delete)
	if err == nil || !p.changed || ifOurs(func(ctx context.Context) error { return p.resize(ctx, -1) }) == nil {
		return nil
	}
	return err
}

func unlessGone(err error) error {
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return nil
	}
	return err
}

func (p *probe) look(ctx context.Context) (info *natsjs.StreamInfo, err error) {
	err = p.ask(ctx, func(ctx context.Context) error {
		stream, err := p.js.Stream(ctx, p.config.Name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	return info, err
}

func (p *probe) resize(ctx context.Context, maxBytes int64) error {
	config := p.config
	config.MaxBytes, p.changed = maxBytes, true
	return p.update(ctx, config)
}

func (p *probe) update(ctx context.Context, config natsjs.StreamConfig) error {
	return p.ask(ctx, func(ctx context.Context) error {
		_, err := p.js.UpdateStream(ctx, config)
		return err
	})
}

func (p *probe) delete(ctx context.Context) error {
	return unlessGone(p.ask(ctx, func(ctx context.Context) error { return p.js.DeleteStream(ctx, p.config.Name) }))
}

// ask makes one request. The wait grows for servers that are slow.
func (p *probe) ask(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, p.wait)
	defer cancel()
	err := request(ctx)
	if ctx.Err() != nil {
		p.wait += p.wait / 4
	}
	return err
}
