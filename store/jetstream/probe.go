package jetstream

import (
	"context"
	"errors"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// The search for the servers' limit starts at 64 TiB, and goes down by sixteenths.
	mostRoom, leastRoom = 1 << 46, 1 << 20
	probeSuffix         = "_PROBE"
	// probePatience is short, since servers do not answer a request that a user may not make.
	probePatience = 10 * time.Second
)

// probeLimit returns about how much the servers would let a new stream hold, or 0 if that
// cannot be found out. Without the system account they do not tell their max_file_store, but
// they refuse a max_bytes above it. That is tried on an empty stream, since a limit that is too
// low would drop messages. Gateways that start together share it, and so do not see each
// other's reservations.
func (s *Objects) probeLimit(ctx context.Context, js natsjs.JetStream) (limit int64) {
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	probe := natsjs.StreamConfig{
		Name:        s.config.Name + probeSuffix,
		Description: "Tarn is measuring the room; this stream can be deleted",
		Replicas:    s.config.Replicas,
		Placement:   s.config.Placement,
	}
	err := s.retry(ctx, func(ctx context.Context) (err error) {
		limit, err = largestAllowed(ctx, js, probe)
		if errors.Is(err, natsjs.ErrStreamNotFound) { // another gateway has finished with it
			return errRace
		}
		return err
	})
	if err != nil {
		return 0
	}
	return limit
}

func largestAllowed(ctx context.Context, js natsjs.JetStream, probe natsjs.StreamConfig) (int64, error) {
	stream, err := js.Stream(ctx, probe.Name)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, probe)
	}
	switch {
	case errors.Is(err, natsjs.ErrStreamNameAlreadyInUse):
		return 0, errRace
	case err != nil:
		return 0, err
	case stream.CachedInfo().Config.Description != probe.Description:
		return 0, refuse(errors.New("the name is that of somebody else's stream"))
	}
	defer js.DeleteStream(context.WithoutCancel(ctx), probe.Name) //nolint:errcheck // or the next start will
	for probe.MaxBytes = mostRoom; probe.MaxBytes >= leastRoom; probe.MaxBytes -= probe.MaxBytes / 16 {
		if _, err = js.UpdateStream(ctx, probe); !isFull(err) {
			break
		}
	}
	return probe.MaxBytes, err
}
