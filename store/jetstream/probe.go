package jetstream

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// The servers' limit is sought among sizes from 1 MiB to 64 TiB, each 4% above the last.
	leastRoom, stepsToDouble, probeSteps = 1 << 20, 16, 26*stepsToDouble + 1

	probeSuffix = "_PROBE"
	// probePatience is short, since servers do not answer a request that a user may not make.
	probePatience = 10 * time.Second
	// probeWait is about how long an answer may take at first, besides its round trip. Servers
	// drop a request about a stream that another gateway changes or deletes meanwhile.
	probeWait = 300 * time.Millisecond
)

// probeLimit returns about how much the servers would let a new stream hold, or 0 if that
// cannot be found out. Without the system account they do not tell their max_file_store, but
// they refuse a max_bytes above it. That is tried on an empty stream, since a limit that is too
// low would drop messages. Gateways that start together share it, and so do not see each
// other's reservations.
func (s *Objects) probeLimit(ctx context.Context, js natsjs.JetStream) int64 {
	roundTrip, _ := js.Conn().RTT() // without it, the wait has to grow by itself
	p := &probe{js: js, wait: probeWait + 2*roundTrip, taken: -1, refused: probeSteps, config: natsjs.StreamConfig{
		Name:        s.config.Name + probeSuffix,
		Description: "Tarn is measuring the room; this stream can be deleted",
		Replicas:    s.config.Replicas,
		Placement:   s.config.Placement,
	}}
	patience, cancel := context.WithCancel(ctx)
	defer cancel()
	p.giveUp = time.AfterFunc(probePatience, cancel)
	defer p.giveUp.Stop()
	err := s.retryEvery(patience, s.timeout, p.search)
	if p.opened {
		_ = js.DeleteStream(context.WithoutCancel(ctx), p.config.Name) // or the next start will
	}
	if err != nil || p.taken < 0 {
		return 0
	}
	return sizeAt(p.taken)
}

func sizeAt(step int) int64 { return int64(leastRoom * math.Exp2(float64(step)/stepsToDouble)) }

// A probe is a search for the largest max_bytes that the servers allow.
type probe struct {
	js     natsjs.JetStream
	config natsjs.StreamConfig
	wait   time.Duration // for one answer
	giveUp *time.Timer   // stopped once the servers have judged a size

	taken, refused int  // the steps between which the limit lies
	opened         bool // the stream has been there, and was a probe's
}

// search goes on from where the last try ended.
func (p *probe) search(ctx context.Context) error {
	if err := p.open(ctx); err != nil {
		return err
	}
	for p.taken < probeSteps-1 {
		step := (p.taken + p.refused + 1) / 2
		if step == p.refused {
			// The lowest refusal is tried again after a pause, because servers refuse more
			// than they should while another gateway's change to the stream is under way.
			time.Sleep(probeWait/6 + rand.N(probeWait/3))
		}
		fits, err := p.fits(ctx, sizeAt(step))
		switch {
		case err != nil:
			return err
		case !fits && step == p.refused:
			return nil
		case !fits:
			p.refused = step
		case step == p.refused:
			p.taken, p.refused = step, probeSteps
		default:
			p.taken = step
		}
	}
	return nil
}

// open finds or makes the stream.
func (p *probe) open(ctx context.Context) error {
	stream, err := p.ask(ctx, func(ctx context.Context) (natsjs.Stream, error) { return p.js.Stream(ctx, p.config.Name) })
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		stream, err = p.ask(ctx, func(ctx context.Context) (natsjs.Stream, error) { return p.js.CreateStream(ctx, p.config) })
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
	return nil
}

func (p *probe) fits(ctx context.Context, size int64) (bool, error) {
	config := p.config
	config.MaxBytes = size
	_, err := p.ask(ctx, func(ctx context.Context) (natsjs.Stream, error) { return p.js.UpdateStream(ctx, config) })
	if errors.Is(err, natsjs.ErrStreamNotFound) { // another gateway has finished with it
		return false, errRace
	} else if err != nil && !isFull(err) {
		return false, err
	}
	p.giveUp.Stop()
	return err == nil, nil
}

// ask makes one request. The wait is random, as gateways that waited equally long would get
// in each other's way again, and it grows for servers that are slow.
func (p *probe) ask(ctx context.Context, request func(context.Context) (natsjs.Stream, error)) (natsjs.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, p.wait/2+rand.N(p.wait))
	defer cancel()
	stream, err := request(ctx)
	if ctx.Err() != nil {
		p.wait += p.wait / 4
	}
	return stream, err
}
