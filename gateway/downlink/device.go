package downlink

import (
	"context"
	"errors"
	"slices"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
)

// A Device is the receiving end of a queue.
type Device struct {
	Client *coap.Client
	// Queue is the path after /objects/, such as "truck7/downlink".
	Queue string
	// Backends are the only peers whose commands count.
	Backends []cred.Fingerprint
}

func (d *Device) queue() queue { return queue{d.Client, prefixOf(d.Queue)} }

// Take calls do for each command that waits, oldest first, and acknowledges it with the
// outcome. It returns how many it has acknowledged. With an empty queue it makes one request.
//
// An error from do ends Take, and the command comes again at the next call. So does one
// whose acknowledgement a crash has prevented. Make one call at a time for a queue.
func (d *Device) Take(ctx context.Context, do func(Command) (Outcome, error)) (taken int, _ error) {
	if len(d.Backends) == 0 {
		return 0, errors.New("a device needs the fingerprints of its Backends")
	}
	waiting, err := d.waiting(ctx)
	if err != nil {
		return 0, err
	}
	for _, command := range waiting {
		data, err := d.queue().get(ctx, command, MaxData)
		switch {
		case errors.Is(err, errReplaced): // It may still be the next, so the rest wait too.
			return taken, nil
		case errors.Is(err, errGone): // It was cancelled.
			continue
		case err != nil:
			return taken, err
		}
		outcome, err := do(Command{ID: command.id, Data: data})
		if err != nil {
			return taken, err
		}
		if err := d.acknowledge(ctx, command, outcome); err != nil {
			return taken, err
		}
		taken++
	}
	return taken, nil
}

// waiting returns the commands that have no acknowledgement, and deletes the
// acknowledgements that no longer have a command.
func (d *Device) waiting(ctx context.Context) ([]object, error) {
	first, err := d.queue().list(ctx, atDevice, d.Backends...)
	if err != nil {
		return nil, err
	}
	listed := map[string]bool{}
	for _, command := range first.commands {
		listed[command.key] = true
	}
	for _, ack := range first.acks {
		if !listed[ack.key] {
			if err := d.queue().delete(ctx, ack); err != nil {
				return nil, err
			}
		}
	}
	if len(first.unacknowledged()) == 0 {
		return nil, nil
	}

	// Of two commands that are sent while a listing is read, it may have only the later. But
	// the next listing has every command that is older than one in the first.
	second, err := d.queue().list(ctx, atDevice, d.Backends...)
	waiting := second.unacknowledged()
	for i, command := range slices.Backward(waiting) {
		if listed[command.key] {
			return waiting[:i+1], nil
		}
	}
	return nil, err
}

func (d *Device) acknowledge(ctx context.Context, command object, outcome Outcome) error {
	state := done
	if outcome.Failed {
		state = failed
	}
	return d.queue().put(ctx, acksPrefix+command.key+"."+state, outcome.Output[:min(len(outcome.Output), MaxOutput)])
}
