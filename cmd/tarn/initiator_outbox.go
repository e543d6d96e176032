package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/outbox"
)

// finishTime is how long a writer that has to stop goes on, so that the lines in its pipe
// can still be made safe.
const finishTime = time.Second

var errInterrupted = errors.New("interrupted")

// finishing returns a context that ends, for a cause, finishTime after the first call of finish.
func finishing(parent context.Context) (_ context.Context, finish func(cause error)) {
	ctx, cancel := context.WithCancelCause(parent)
	return ctx, func(cause error) { time.AfterFunc(finishTime, func() { cancel(cause) }) }
}

func finishOnInterrupt(finish func(cause error)) {
	context.AfterFunc(untilInterrupted(context.Background()), func() { finish(errInterrupted) })
}

// postByOutbox adds the payload, if there is one, to the outbox, and waits for that to empty.
func (f *postFlags) postByOutbox(ctx context.Context, finish func(error), c *initiator.Conn, to *gateway.Collection, p *payload) error {
	var setAside atomic.Bool
	box, err := outbox.Open(f.outbox, to, outbox.Config{Limit: int64(f.limit), Report: func(problem error) {
		switch {
		case errors.Is(problem, outbox.ErrSetAside):
			setAside.Store(true)
			remarkf("warning: %v", problem)
		case errors.Is(problem, outbox.ErrFull), errors.Is(problem, coap.ErrGaveUp):
			remarkf("%v", problem)
		default:
			finish(problem)
		}
	}})
	if err != nil {
		return err
	}
	defer box.Close()
	finishOnInterrupt(finish)

	if p != nil {
		source, err := f.source(ctx, c, p)
		if err == nil {
			err = f.postEach(ctx, source, box.AddParcels, p, "accepted by the outbox")
		}
		if err != nil {
			f.describeOutbox(box, c)
			return err
		}
	}
	err = box.Flush(ctx)
	f.describeOutbox(box, c)
	// All the input is safe, and a script that took this for a failure would post it twice.
	if p != nil && (errors.Is(err, coap.ErrGaveUp) || errors.Is(err, errInterrupted)) {
		err = nil
	}
	if err == nil && setAside.Load() {
		return fmt.Errorf("some of the outbox was %w, and not sent", outbox.ErrSetAside)
	}
	return err
}

func (f *postFlags) describeOutbox(box *outbox.Outbox, c *initiator.Conn) {
	usage := box.Usage()
	if usage.Waiting == 0 {
		remarkf("the outbox has nothing left to send to %s", c.Target)
	} else {
		remarkf("%d KiB stay in the outbox, for the next run or --drain to send", usage.Waiting>>10)
	}
	if usage.Aside > 0 {
		remarkf("warning: %d KiB are set aside in %s, and take room until you remove them", usage.Aside>>10, f.outbox)
	}
}
