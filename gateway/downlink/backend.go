package downlink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
)

// ErrNotQueued reports an ID that no command in the queue has.
var ErrNotQueued = errors.New("no such command is in the queue")

// A Backend is the sending end of one device's queue. It sees only the commands that were
// sent with its client's key.
type Backend struct {
	Client *coap.Client
	// Queue is the path after /objects/, such as "truck7/downlink".
	Queue string
	// Device is the only peer whose acknowledgements count. Status and Collect need it.
	Device cred.Fingerprint
}

// A Status is how far a command has come.
type Status struct {
	ID string
	// Queued and Acknowledged are by the gateway's clock. The latter is zero while the command waits.
	Queued, Acknowledged time.Time
	Outcome

	command object
}

func (b *Backend) queue() queue { return queue{b.Client, prefixOf(b.Queue)} }

// Send queues a command under an ID, such as one from [gateway.NewID]. It reports false, and
// changes nothing, if the queue has that ID. So it is safe to repeat until Collect has
// removed the command.
func (b *Backend) Send(ctx context.Context, c Command) (queued bool, _ error) {
	if err := CheckID(c.ID); err != nil {
		return false, err
	}
	if len(c.Data) > MaxData {
		return false, fmt.Errorf("a command of %d bytes is over the limit of %d", len(c.Data), MaxData)
	}
	l, err := b.queue().list(ctx, atBackend)
	if err != nil || slices.ContainsFunc(l.commands, func(o object) bool { return o.id == c.ID }) {
		return false, err
	}
	if len(l.commands) >= MaxQueued {
		return false, fmt.Errorf("the queue is full, with %d commands: collect those that are acknowledged, or cancel some", len(l.commands))
	}
	err = b.queue().put(ctx, fmt.Sprintf("%s%s.%d", commandsPrefix, c.ID, l.nextRank()), c.Data)
	return err == nil, err
}

// Status returns the state of each command in the queue, oldest first.
func (b *Backend) Status(ctx context.Context) (all []Status, _ error) {
	if b.Device == (cred.Fingerprint{}) {
		return nil, errors.New("a backend needs the fingerprint of its Device")
	}
	l, err := b.queue().list(ctx, atBackend, b.Device)
	if err != nil {
		return nil, err
	}
	for _, command := range l.commands {
		s := Status{ID: command.id, Queued: command.time, command: command}
		if ack, ok := l.ackOf[command.key]; ok {
			output, err := b.queue().get(ctx, ack, MaxOutput)
			if err == nil {
				s.Acknowledged, s.Outcome = ack.time, Outcome{Failed: ack.failed, Output: output}
			} else if !errors.Is(err, errGone) {
				return nil, err
			}
		}
		all = append(all, s)
	}
	return all, nil
}

// Collect is Status, and trims the queue: it calls each for every command, and then removes
// that command if it is acknowledged. An error from each ends Collect, and leaves the command.
func (b *Backend) Collect(ctx context.Context, each func(Status) error) error {
	all, err := b.Status(ctx)
	for _, s := range all {
		if err := each(s); err != nil {
			return err
		}
		if !s.Acknowledged.IsZero() {
			if err := b.queue().delete(ctx, s.command); err != nil {
				return err
			}
		}
	}
	return err
}

// Cancel removes a command from the queue. The device may have taken it already.
func (b *Backend) Cancel(ctx context.Context, id string) error {
	l, err := b.queue().list(ctx, atBackend)
	if err != nil {
		return err
	}
	found := slices.DeleteFunc(l.commands, func(o object) bool { return o.id != id })
	if len(found) == 0 {
		return fmt.Errorf("%w: %.40q in %s", ErrNotQueued, id, gateway.TargetOf(b.Queue))
	}
	for _, command := range found {
		if err := b.queue().delete(ctx, command); err != nil {
			return err
		}
	}
	return nil
}
