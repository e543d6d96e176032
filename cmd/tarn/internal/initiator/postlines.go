package initiator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/gateway"
)

// A Sink makes parcels safe, in order, and returns how many. It is a collection's Deliver
// or an outbox's AddParcels.
type Sink func(ctx context.Context, parcels ...gateway.Parcel) (int, error)

// A LineError is a failure to post. Every line, or reading of a sealed file, before Line is safe.
type LineError struct {
	Line       int // from 1
	unit, name string
	err        error
}

func (e *LineError) Error() string {
	switch doubt, ok := errors.AsType[*gateway.UnconfirmedError](e.err); {
	case !ok:
		return fmt.Sprintf("%s %d of %s and any after it were not posted: %v", e.unit, e.Line, e.name, e.err)
	case doubt.Entries == 1:
		return fmt.Sprintf("%v; %s %d of %s may have been stored, and none after it was", e.err, e.unit, e.Line, e.name)
	default:
		return fmt.Sprintf("%v; %ss %d to %d of %s may have been stored, and none after them was", e.err, e.unit, e.Line, e.Line+doubt.Entries-1, e.name)
	}
}

func (e *LineError) Unwrap() error { return e.err }

// maxWaiting bounds the bytes of one request. It leaves a batch room for its framing.
const maxWaiting = gateway.MaxBatchSize - 8*gateway.MaxBatchEntries

// Post gives the sink each parcel as it comes, and returns how many are safe, even beside
// an error. Those that come during one call of the sink share the next.
//
// They wait in the pipe meanwhile, which holds its writer back. The error says how far a
// pipe of lines was read. After it, one read may still be under way.
func (s *Source) Post(ctx context.Context, sink Sink) (posted int, _ error) {
	var waiting []gateway.Parcel
	waitingSize := 0
	flush := func() error {
		if len(waiting) == 0 {
			return nil
		}
		n, err := sink(ctx, waiting...)
		posted, waiting, waitingSize = posted+n, nil, 0
		return s.failedAt(posted+1, err)
	}
	postAll := func() error {
		for parcel, err := range s.parcels {
			if err != nil {
				return cmp.Or(flush(), err)
			}
			size := len(parcel.ID) + len(parcel.Data)
			if len(waiting) == gateway.MaxBatchEntries || waitingSize+size > maxWaiting {
				if err := cmp.Or(flush(), s.failedAt(posted+1, context.Cause(ctx))); err != nil {
					return err
				}
			}
			waiting, waitingSize = append(waiting, parcel), waitingSize+size
		}
		return flush()
	}
	if s.pipe == nil { // A file makes nobody wait, and keeps what was not posted.
		err := postAll()
		return posted, err
	}
	s.pipe.beforeRead = flush
	err := postAll()
	if err != nil && s.Unit == UnitLine {
		err = fmt.Errorf("%w; %s was %s", err, s.name, s.pipe.stop())
	}
	return posted, err
}

func (s *Source) failedAt(line int, err error) error {
	if err == nil || s.Unit == UnitEntry {
		return err
	}
	return &LineError{Line: line, unit: s.Unit, name: s.name, err: err}
}

// Confirming returns a sink that also writes the number of each parcel that is safe, from 1.
func (sink Sink) Confirming(out io.Writer) Sink {
	confirmed := 0
	return func(ctx context.Context, parcels ...gateway.Parcel) (int, error) {
		n, err := sink(ctx, parcels...)
		var numbers []byte
		for range n {
			confirmed++
			numbers = fmt.Appendln(numbers, confirmed)
		}
		_, unwritten := out.Write(numbers)
		return n, cmp.Or(err, unwritten)
	}
}
