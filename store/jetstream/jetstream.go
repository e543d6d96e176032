// Package jetstream keeps a gateway's objects in NATS JetStream, so that any
// gateway of a fleet serves any object and the loss of one machine loses nothing.
//
// Everything lives in one replicated stream that keeps the last message of each
// subject. A change reads what it depends on from the stream's leader, and
// commits its messages as one atomic batch on condition that none of that has
// changed. Replication and agreement are NATS's alone.
//
// NATS acknowledges a write once a majority of replicas have it, but syncs it
// to disk first only if the servers have "sync_interval: always". The promise
// of [gateway.Store] that a change is on disk rests on that setting, which Open
// checks where the servers let it. docs/configuration.md has a server configuration, and
// docs/formats.md the subjects. Open the store again if the stream is made anew.
package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
	"github.com/tarn/tarn/store/internal/watch"
)

// Config says which stream to use. A zero field has its default.
type Config struct {
	// Stream is the stream's name, and in lower case the first token of its
	// subjects. The default is "TARN".
	Stream string
	// Replicas is the number of copies that a new stream gets, and the least
	// that an existing one must have. The default is 3.
	Replicas int
	// Timeout is how long one step is tried before it fails with
	// [gateway.ErrUnavailable]. The default of 15 seconds outlasts the election
	// of a new leader.
	Timeout time.Duration
	// MustExist makes Open fail rather than create the stream. Open then creates none to
	// measure the room either, and no read writes anything. It is for a check or a repair.
	MustExist bool
	// Witness, if set, is a file in which the store notes every few seconds how far the stream
	// has got. Without it, a store notices lost writes only if it was open when they were made.
	// With MustExist the file is only read, and Open succeeds even so, for a Repair.
	Witness string
	// AcceptUnsynced spares Open an [ErrUnsynced]. A power cut may then lose what was acknowledged.
	AcceptUnsynced bool
}

// The stream's metadata holds the version of its layout.
const (
	formatKey = "tarn.format"
	format    = "1"
)

// Objects is a [gateway.Store] in a JetStream stream.
type Objects struct {
	conn     *nats.Conn
	stream   natsjs.Stream
	config   natsjs.StreamConfig // as it was at Open
	feed     uint32
	subjects subjects
	timeout  time.Duration
	visiting bool // MustExist is set, so only what the caller asks for is written

	// turns has one change at a time go ahead for each owner, chosen by its
	// first byte. That only saves retries: the stream decides who wins.
	turns [256]*semaphore.Weighted
	// restores has room for a few of the many writes that a restore starts. The others wait
	// here, where no timeout runs.
	restores chan struct{}

	witness     witness
	witnessFile witnessFile
	freshness   freshness
	gauge       gauge
	serverLimit int64 // the most that the stream should hold, or 0 if that is unknown

	watchers watch.Hub
	stop     context.CancelFunc // ends the follower
}

var _ gateway.Store = (*Objects)(nil)

// Open returns the store in a stream, which it creates if need be. It needs
// NATS 2.12 or later. The connection stays the caller's, and should be set to
// reconnect without limit.
func Open(ctx context.Context, conn *nats.Conn, config Config) (*Objects, error) {
	name := cmp.Or(config.Stream, "TARN")
	s := &Objects{conn: conn, subjects: subjects(strings.ToLower(name)), timeout: cmp.Or(config.Timeout, 15*time.Second)}
	s.visiting, s.restores = config.MustExist, make(chan struct{}, 8)
	s.freshness.turn, s.witness.turn = semaphore.NewWeighted(1), semaphore.NewWeighted(1)
	for i := range s.turns {
		s.turns[i] = semaphore.NewWeighted(1)
	}
	if err := s.open(ctx, name, config); err != nil {
		return nil, fmt.Errorf("JetStream stream %s: %w", name, err)
	}
	return s, nil
}

func (s *Objects) open(ctx context.Context, name string, config Config) error {
	if limit := s.conn.MaxPayload(); limit > 0 && limit < minPayload {
		return fmt.Errorf("the server's max_payload is %d, and must be at least %d", limit, minPayload)
	}
	js, err := natsjs.New(s.conn)
	if err != nil {
		return err
	}
	want := natsjs.StreamConfig{
		Name:               name,
		Description:        "Tarn's sealed objects",
		Subjects:           []string{s.subjects.all()},
		Replicas:           cmp.Or(config.Replicas, 3),
		Storage:            natsjs.FileStorage,
		MaxMsgsPerSubject:  1,
		Discard:            natsjs.DiscardNew, // a full stream refuses writes rather than drop objects
		AllowAtomicPublish: true,
		Metadata:           map[string]string{formatKey: format},
	}
	if err := s.retry(ctx, func(ctx context.Context) (err error) {
		s.stream, err = js.Stream(ctx, name)
		if errors.Is(err, natsjs.ErrStreamNotFound) {
			if config.MustExist {
				return final{errors.New("there is no such stream")}
			}
			s.stream, err = js.CreateStream(ctx, want)
		}
		return err
	}); err != nil {
		return err
	}
	info := s.stream.CachedInfo()
	s.config, s.feed = info.Config, feedOf(info.Created)
	if err := checkStream(s.config, want); err != nil {
		return err
	}
	if err := s.askServers(info, config.AcceptUnsynced); err != nil {
		return err
	}
	if err := s.recall(ctx, config); err != nil {
		return err
	}
	if !s.Bounded() && !config.MustExist {
		limit, err := s.probeLimit(ctx, js)
		if err != nil {
			return err
		}
		s.serverLimit = usable(limit)
	}
	return s.follow(ctx)
}

// recall takes in what was seen of the stream before Open.
func (s *Objects) recall(ctx context.Context, config Config) error {
	if config.Witness == "" {
		s.witness.doubt()
		return nil
	}
	seen, err := readWitness(config.Witness, s.feed)
	if err != nil {
		return err
	}
	s.witness.note(seen)
	s.witness.doubt()
	if config.MustExist {
		return nil
	}
	s.witnessFile.path, s.witnessFile.saved = config.Witness, seen.sequence
	return s.checkWhole(ctx)
}

// checkStream refuses settings under which the store would break a promise.
func checkStream(have, want natsjs.StreamConfig) error {
	switch {
	case have.Metadata[formatKey] != format:
		return fmt.Errorf("its format is %q, where this program reads %q", have.Metadata[formatKey], format)
	case !have.AllowAtomicPublish:
		return errors.New("it does not allow atomic batches, which need NATS 2.12 or later")
	case have.Replicas < want.Replicas:
		return fmt.Errorf("it has %d replicas, not %d", have.Replicas, want.Replicas)
	case have.Storage != want.Storage || have.PersistMode != want.PersistMode:
		return errors.New("it acknowledges writes that are not on disk")
	case have.MaxAge != 0 || have.Discard != want.Discard || have.DiscardNewPerSubject || have.Retention != want.Retention:
		return errors.New("its limits would drop objects; use a retention rule instead")
	case have.DenyPurge:
		return errors.New("it denies purges, so nothing that is deleted would go")
	case have.MaxMsgSize > 0 && have.MaxMsgSize < minPayload:
		return fmt.Errorf("its largest message is %d bytes, and must be at least %d", have.MaxMsgSize, minPayload)
	case have.SubjectTransform != nil || len(have.Sources) > 0 || have.NoAck:
		return errors.New("it must store and acknowledge just what gateways send, without a transform or sources")
	case have.AllowDirect:
		return errors.New("it allows direct gets, which may be stale")
	case have.MaxMsgsPerSubject != 1 || !slices.Equal(have.Subjects, want.Subjects):
		return fmt.Errorf("it must keep one message for each subject of %s", want.Subjects[0])
	}
	return nil
}

// Bounded reports whether the store knew its room at Open, from the stream's max_bytes or
// from the servers. If not, it cannot keep one owner from taking all of it.
func (s *Objects) Bounded() bool { return s.config.MaxBytes > 0 || s.serverLimit > 0 }

// Close stops watching the stream. It leaves the connection open.
func (s *Objects) Close() error {
	s.stop()
	return s.saveWitness()
}

// Watch implements [gateway.Store].
func (s *Objects) Watch(name string, changed func()) (stop func()) {
	return s.watchers.Watch(name, changed)
}

// Check returns nil if the store can take writes. It makes one, which needs a
// majority of the replicas.
func (s *Objects) Check(ctx context.Context) error {
	return s.retry(ctx, func(ctx context.Context) error { return s.touch(ctx, s.subjects.health(), false) })
}

// touch stores an empty message on a subject, if need be in place of the reserve.
func (s *Objects) touch(ctx context.Context, subject string, useReserve bool) error {
	old, err := s.lastOrDamage(ctx, subject)
	if err == nil || record.IsDamage(settle(err)) { // in which case old is the spare
		_, err = s.publish(ctx, replacing(old, nil))
	}
	return s.whenFull(ctx, err, useReserve)
}
