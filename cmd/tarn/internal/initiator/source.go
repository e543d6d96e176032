package initiator

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
)

// What each parcel of a [Source] is, in a word for messages.
const (
	UnitEntry   = "entry" // the whole input
	UnitLine    = "line"
	UnitReading = "reading" // of a file that is sealed already
)

// readSize is what a pipe holds as a rule, so that a backlog in one needs few round trips.
const readSize = 64 << 10

// A Source is the input of a post, cut into parcels.
type Source struct {
	Unit string

	name    string
	parcels iter.Seq2[gateway.Parcel, error]
	pipe    *pipe // nil for a file
}

// NewSource makes an entry of each line of p or, if id is set, of the whole of it. But if p
// is a file of readings, whose bytes would be of no use to a reader in either form, each
// reading becomes an entry as it is. To tell, NewSource waits for the first bytes of p.
// A wait for input ends with ctx.
func (c *Conn) NewSource(ctx context.Context, p Payload, id string) (*Source, error) {
	s, src := &Source{Unit: UnitLine, name: p.Name}, io.Reader(p.Content)
	if p.Size < 0 {
		s.pipe = &pipe{src: src, ctx: ctx}
		src = s.pipe
		if id == "" && p.Series != nil && p.Sealer != nil {
			c.waitForKeys(s.pipe, p)
		}
	}
	start, isReadings, err := readStart(src)
	if err != nil {
		return nil, fmt.Errorf("nothing of %s was posted: %w", p.Name, err)
	}
	src = io.MultiReader(bytes.NewReader(start), src)
	switch kind, isSealed := abe.KindOf(start); {
	case isReadings && p.Sealer == nil && !isHeaderID(id, start):
		s.Unit, s.parcels = UnitReading, c.sealedReadings(src, p.Name)
	case id != "":
		s.Unit, s.parcels = UnitEntry, p.named(c.entryName()).whole(src, id)
	case isReadings:
		return nil, fmt.Errorf("%s is sealed already, so post it without --seal", p.Name)
	case isSealed:
		return nil, fmt.Errorf("%s is a %v, which has no lines", p.Name, kind)
	case p.Series != nil:
		s.parcels = p.sealedLines(src)
	default:
		s.parcels = p.lines(src)
	}
	return s, nil
}

// waitForKeys has a series hold its pipe back while no public key can seal, as when one has
// expired or is half copied. A key that is of no use from the start is not waited for.
func (c *Conn) waitForKeys(input *pipe, p Payload) {
	if _, err := abe.SealBytes(nil, p.Sealer.To, p.Sealer.Keys...); err != nil {
		return
	}
	p.Series.Retry = func(try func() error) error {
		if err := input.beforeRead(); err != nil { // The lines that are sealed need not wait.
			return err
		}
		return c.Retry(input.ctx, func() error { return coap.TryLater(try()) })
	}
}

// readStart reads no more of src than it takes to tell its kind, since the next line may
// be long in coming. A file of readings may have what a torn write left before its first header.
func readStart(src io.Reader) (start []byte, isReadings bool, _ error) {
	const kindSize = 4
	start = make([]byte, 0, readSize)
	for searched := 0; len(start) < readSize; {
		n, err := src.Read(start[len(start):readSize])
		start = start[:len(start)+n]
		if err != nil && err != io.EOF {
			return nil, false, err
		}
		if len(start) > 0 && !abe.BeginsRecords(start) {
			break
		}
		for ; searched+kindSize <= len(start); searched++ {
			if kind, _ := abe.KindOf(start[searched:]); kind == abe.KindSeries {
				return start, true, nil
			}
		}
		if err == io.EOF {
			break
		}
	}
	return start, false, nil
}

// isHeaderID reports a lone header under its own ID, as from one who copies a collection's
// entries one by one.
func isHeaderID(id string, data []byte) bool {
	series, _ := abe.IdentifyHeader(data)
	return id == series.String()
}

// whole yields all of src as one entry, sealed if p says so.
func (p Payload) whole(src io.Reader, id string) iter.Seq2[gateway.Parcel, error] {
	return func(yield func(gateway.Parcel, error) bool) {
		data, err := p.readAll(src)
		yield(gateway.Parcel{ID: id, Data: data}, err)
	}
}

func (p Payload) lines(src io.Reader) iter.Seq2[gateway.Parcel, error] {
	return func(yield func(gateway.Parcel, error) bool) {
		lines, n := bufio.NewScanner(src), 1
		lines.Buffer(make([]byte, readSize), gateway.MaxEntrySize)
		// After a failed read, a Scanner gives the start of a line as if it were whole.
		for ; lines.Scan() && lines.Err() == nil; n++ {
			if !yield(gateway.NewParcel(bytes.Clone(lines.Bytes())), nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(gateway.Parcel{}, fmt.Errorf("line %d of %s is %w", n, p.Name, ErrEntrySize))
		} else if err != nil {
			yield(gateway.Parcel{}, err)
		}
	}
}

func (p Payload) sealedLines(src io.Reader) iter.Seq2[gateway.Parcel, error] {
	return func(yield func(gateway.Parcel, error) bool) {
		for reading, err := range p.Series.SealLines(src) {
			if !yield(gateway.ParcelOf(reading), err) {
				return
			}
		}
	}
}

// sealedReadings yields every whole reading of a file of them, and then fails if it has
// damage. What a sealer left half written was never a reading, and is only reported.
func (c *Conn) sealedReadings(src io.Reader, name string) iter.Seq2[gateway.Parcel, error] {
	return func(yield func(gateway.Parcel, error) bool) {
		var damage error
		for reading, err := range abe.SealedReadings(src) {
			switch {
			case errors.Is(err, abe.ErrTorn):
				c.remarkf("%s: passed over: %v", name, err)
			case errors.Is(err, abe.ErrDamaged):
				if damage == nil {
					damage = fmt.Errorf("only the whole readings of %s were posted: %w", name, err)
				}
			case !yield(gateway.ParcelOf(reading), err):
				return
			}
		}
		if damage != nil {
			yield(gateway.Parcel{}, damage)
		}
	}
}
