package jetstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// The search for the servers' limit starts at 64 TiB, and goes down by sixteenths.
	mostRoom, leastRoom = 1 << 46, 1 << 20
	probeSuffix         = "_PROBE"
	// probePatience is short, since servers do not answer a request that a user may not make.
	probePatience = 10 * time.Second
	// probeWait is about how long one try lasts. Servers drop a request about a stream that
	// another gateway changes or deletes meanwhile.
	probeWait = 600 * time.Millisecond
)

// probeLimit returns about how much the servers would let a new stream hold, or 0 if that
// cannot be found out. Without the system account they do not tell their max_file_store, but
// they refuse a max_bytes above it. That is tried on an empty stream, since a limit that is too
// low would drop messages. Gateways that start together share it, and so do not see each
// other's reservations.
func (s *Objects) probeLimit(ctx context.Context, js natsjs.JetStream) int64 {
	p := &probe{js: js, limit: mostRoom, config: natsjs.StreamConfig{
		Name:        s.config.Name + probeSuffix,
		Description: "Tarn is measuring the room; this stream can be deleted",
		Replicas:    s.config.Replicas,
		Placement:   s.config.Placement,
	}}
	patience, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	// Gateways that waited equally long would get in each other's way again.
	err := s.retryEvery(patience, probeWait/2+rand.N(probeWait), p.search)
	if p.opened {
		_ = js.DeleteStream(context.WithoutCancel(ctx), p.config.Name) // or the next start will
	}
	if err != nil {
		return 0
	}
	return p.limit
}

// A probe is a search for the largest max_bytes that the servers allow.
type probe struct {
	js     natsjs.JetStream
	config natsjs.StreamConfig
	limit  int64 // where the search stands
	opened bool  // the stream has been there, and was a probe's
}

// search goes on from where the last try ended.
func (p *probe) search(ctx context.Context) error {
	stream, err := p.js.Stream(ctx, p.config.Name)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		stream, err = p.js.CreateStream(ctx, p.config)
	}
	switch {
	case errors.Is(err, natsjs.ErrStreamNameAlreadyInUse):
		return errRace
	case err != nil:
		return err
	case stream.CachedInfo().Config.Description != p.config.Description:
		return refuse(errors.New("the name is that of somebody else's stream"))
	}
	p.opened = true
	err = p.adjust(ctx)
	if errors.Is(err, natsjs.ErrStreamNotFound) { // another gateway has finished with it
		return errRace
	}
	return err
}

// adjust lowers the limit until the servers take it. Then it raises it while they do,
// because they refuse more than they should while another gateway's probe is being deleted.
func (p *probe) adjust(ctx context.Context) error {
	try := func(limit int64) error {
		config := p.config
		config.MaxBytes = limit
		_, err := p.js.UpdateStream(ctx, config)
		return err
	}
	err := try(p.limit)
	for isFull(err) && p.limit > leastRoom {
		p.limit -= p.limit / 16
		err = try(p.limit)
	}
	for err == nil && p.limit < mostRoom {
		higher := p.limit + p.limit/15
		if err = try(higher); isFull(err) {
			return nil
		} else if err == nil {
			p.limit = higher
		}
	}
	return err
}
