package outbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/cbor"
)

// failurePause is the time between tries after a failure that the client has not waited
// out. A person may mend the cause, as by trusting the writer's key, while the writer runs.
const failurePause = time.Minute

// A load is the oldest files, which the sender has taken to send together. They stay on disk
// until all of it is acknowledged. After a crash the gateway knows the repeats by their IDs.
type load struct {
	files   int
	format  gateway.Format
	parcels []gateway.Parcel // that are not acknowledged yet
}

// send delivers the folder's files until ctx ends.
func (o *Outbox) send(ctx context.Context) {
	defer close(o.stopped)
	to := o.to
	var next load
	for {
		var err error
		if next.files == 0 {
			next, err = o.take(ctx)
		}
		if err == nil {
			if to.ContentFormat != next.format { // of an earlier run
				to = &gateway.Collection{Client: to.Client, Name: to.Name, ContentFormat: next.format}
			}
			err = o.deliver(ctx, to, &next)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			o.fail(ctx, err)
		}
	}
}

// take waits for files, and reads about as many as fill a batch.
func (o *Outbox) take(ctx context.Context) (l load, _ error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.folder.empty() {
		if o.awaitChange(ctx); ctx.Err() != nil {
			return load{}, ctx.Err()
		}
	}
	var size int64
	for i, file := range o.folder.files {
		size += file.size
		// The newest file is left to fill, or a writer that is started for each reading
		// during an outage would begin a file each time.
		if i > 0 && (size > gateway.MaxBatchSize || i == len(o.folder.files)-1) {
			break
		}
		s, err := o.folder.take(i)
		// A file with a fault is dealt with when it is the oldest, so it is reported once.
		if i > 0 && (err != nil || s.format != l.format) {
			break
		}
		switch {
		case errors.Is(err, errDamaged):
			err = o.setDamagedAside(file, len(s.parcels))
		case errors.Is(err, fs.ErrNotExist): // which is how a person gets past a file that cannot be read
			o.config.Report(fmt.Errorf("a file has been %w by someone else: %w", ErrSetAside, err))
			err = nil
		}
		if err != nil {
			return load{}, err
		}
		l = load{files: i + 1, format: s.format, parcels: append(l.parcels, s.parcels...)}
	}
	return l, nil
}

func (o *Outbox) setDamagedAside(damaged file, whole int) error {
	path, err := o.folder.copyAside(damaged)
	if err == nil {
		o.config.Report(fmt.Errorf("a damaged file is %w as %s; the %d readings in it that are whole are sent", ErrSetAside, path, whole))
	}
	return err
}

// deliver sends what is left of a load, and then removes its files.
func (o *Outbox) deliver(ctx context.Context, to *gateway.Collection, l *load) error {
	for len(l.parcels) > 0 {
		n, err := to.Deliver(ctx, l.parcels...)
		l.parcels = l.parcels[n:]
		if err == nil {
			break
		}
		if !isHopeless(ctx, to, l.parcels[0], err) {
			return err
		}
		if err := o.setAside(l.parcels[0], err); err != nil {
			return err
		}
		l.parcels = l.parcels[1:]
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.signal()
	for ; l.files > 0; l.files-- {
		if err := o.folder.removeOldest(); err != nil {
			return err
		}
	}
	o.heldBack = o.heldBack && !o.folder.empty()
	return nil
}

// isHopeless reports whether err refuses p itself. Any other refusal, such as a rule's or
// a quota's, would meet the next parcel too.
func isHopeless(ctx context.Context, to *gateway.Collection, p gateway.Parcel, err error) bool {
	status, ok := errors.AsType[*coap.StatusError](err)
	switch {
	case ok && status.Code == coap.RequestEntityTooLarge:
		limit, stated := status.Options.Uint(coap.Size1) // RFC 7252, Section 5.9.2.9
		return stated && int64(len(p.Data)) > int64(limit)
	case ok && status.Code == coap.Conflict: // over the ID, or else over the collection's name
		_, err := to.Entry(ctx, p.ID)
		return err == nil
	}
	return false
}

// setAside keeps a parcel in the form in which a person can open it or post it again.
func (o *Outbox) setAside(p gateway.Parcel, refusal error) error {
	name, content := fmt.Sprintf("%x.entry", p.ID), p.Data
	if _, isReading := abe.IdentifyHeader(p.Header); isReading {
		content = cbor.AppendBytes(p.Header[:len(p.Header):len(p.Header)], p.Data)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	path, err := o.folder.writeAside(name, content)
	if err == nil {
		o.config.Report(fmt.Errorf("a reading is %w as %s: %w", ErrSetAside, path, refusal))
	}
	return err
}

// fail tells those who wait for the sender that it has failed, and pauses.
func (o *Outbox) fail(ctx context.Context, err error) {
	o.mu.Lock()
	o.config.Report(err)
	o.failure = &err
	o.signal()
	select {
	case <-o.hurry: // that was for the try which has now failed
	default:
	}
	o.mu.Unlock()

	select {
	case <-time.After(failurePause):
	case <-o.hurry:
	case <-ctx.Done():
	}
}
