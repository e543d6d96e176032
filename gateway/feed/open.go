package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
)

// maxSeries is how many series can be under way at once before a reader has to fetch and
// open a header a second time. It holds the keys of up to twice as many.
const maxSeries = 8192

// An opener opens items: sealed objects, and the headers and readings of series.
type opener struct {
	origin   abe.Origin
	versions map[string]uint64 // the highest that was signed for each name
	fetch    func(ctx context.Context, name string, series abe.SeriesID) ([]byte, error)
	cursor   *cursor // for the reading that was due when the last run ended

	keys   []abe.UserKey
	digest string // of the keys
	// A series moves to recent when it is used. When that is full it replaces older.
	recent, older map[seriesName]*series
}

// A seriesName includes the collection, so that nothing that one writer posts can
// change what is known of another's series.
type seriesName struct {
	collection string
	id         abe.SeriesID
}

type series struct {
	reader   abe.SeriesReader
	reported bool // as a series that does not open
}

// opened is what came of an item.
type opened struct {
	Reading
	isHeader bool
	next     uint32 // the number that is now due in its series
	missing  uint32 // readings of the series just before it
	cause    error  // why it did not open
	again    bool   // an earlier reading of the series failed for that cause
}

// use reports whether keys differ from those before.
func (o *opener) use(keys []abe.UserKey) (changed bool, _ error) {
	digest, err := digestOf(keys)
	if err != nil || digest == o.digest {
		return false, err
	}
	o.keys, o.digest, o.recent, o.older = keys, digest, nil, nil
	return true, nil
}

// open returns an error only for a failure that says nothing of the item, such as the network's.
func (o *opener) open(ctx context.Context, item gateway.Item) (result opened, err error) {
	result.Reading = readingOf(item)
	result.Data, result.Sealed = nil, false
	switch kind, isFile := abe.KindOf(item.Data); {
	case item.Err != nil:
		result.cause = item.Err
	case isFile && kind != abe.KindSeries, item.ID == "":
		result.Data, result.Seal, result.cause = o.openObject(item)
	case len(o.origin.Signers) > 0:
		result.cause = fmt.Errorf("%w: readings of a series are never signed", abe.ErrSignature)
	case isFile:
		id, _ := abe.IdentifyHeader(item.Data)
		s, _ := o.series(item.Name, id)
		result.isHeader, result.Seal.Series = true, id
		if err := s.reader.AddHeader(item.Data); !errors.Is(err, abe.ErrAccess) { // which each reading reports
			result.cause = err
		}
	default:
		err = o.openReading(ctx, item, &result)
	}
	return result, err
}

func (o *opener) openObject(item gateway.Item) ([]byte, Seal, error) {
	open := o.openSigned
	if len(o.origin.Signers) == 0 {
		open = o.openUnsigned
	}
	content, seal, err := open(item)
	if err != nil {
		return nil, Seal{}, err
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return nil, Seal{}, err
	}
	if seal.Signature != nil && seal.Signature.Version != 0 {
		o.versions[item.Name] = seal.Signature.Version
	}
	return data, seal, nil
}

func (o *opener) openUnsigned(item gateway.Item) (io.Reader, Seal, error) {
	content, err := abe.Open(bytes.NewReader(item.Data), o.keys...)
	if err != nil {
		return nil, Seal{}, err
	}
	return content, Seal{Info: content.Header().Info, Kind: content.Header().Kind}, nil
}

func (o *opener) openSigned(item gateway.Item) (io.Reader, Seal, error) {
	from, src := o.origin, bytes.NewReader(item.Data)
	from.Name, from.AnyName, from.MinVersion = gateway.TargetOf(item.Name), false, max(from.MinVersion, o.versions[item.Name])
	if item.ID != "" {
		from.Name += "/" // see [abe.Binding]
	}
	if kind, _ := abe.KindOf(item.Data); kind == abe.KindSignedClear || len(o.keys) == 0 {
		content, signature, err := abe.ReadSigned(src, new(bytes.Buffer), from)
		return content, Seal{Kind: abe.KindSignedClear, Signature: &signature}, err
	}
	content, signature, err := abe.OpenSigned(src, new(bytes.Buffer), from, o.keys...)
	if err != nil {
		return nil, Seal{}, err
	}
	return content, Seal{Info: content.Header().Info, Kind: content.Header().Kind, Signature: &signature}, nil
}

func (o *opener) openReading(ctx context.Context, item gateway.Item, into *opened) (failure error) {
	id, _, ok := abe.IdentifyReading(item.Data)
	// Plain data must not cost a request for a header, nor push a real series out.
	if !ok || !item.IsReading() && !o.knows(item.Name, id) {
		into.cause = fmt.Errorf("it is not sealed, or is %w", abe.ErrDamaged)
		return nil
	}
	s, _ := o.series(item.Name, id)
	s.reader.Fetch = func(id abe.SeriesID) ([]byte, error) {
		header, err := o.fetch(ctx, item.Name, id)
		if !errors.Is(err, abe.ErrUnknownSeries) {
			failure = err
		}
		return header, err
	}
	reading, err := s.reader.Open(item.Data)
	s.reader.Fetch = nil
	into.Seal.Series, into.cause = id, err
	switch {
	case err == nil:
		into.Data, into.Seal.Info, into.Seal.Kind = reading.Data, reading.Info, abe.KindSeries
		into.next, into.missing = reading.Number+1, reading.Missing
	case errors.Is(err, abe.ErrAccess), errors.Is(err, abe.ErrUnknownSeries):
		into.again, s.reported = s.reported, true
	}
	return failure
}

// missingHeader returns the header of a reading's series, unless this run has met that
// series before or the gateway lacks it.
func (o *opener) missingHeader(ctx context.Context, item gateway.Item) (*gateway.Item, error) {
	if id, isHeader := abe.IdentifyHeader(item.Data); isHeader {
		o.series(item.Name, id)
	}
	if !item.IsReading() {
		return nil, nil
	}
	id, _, _ := abe.IdentifyReading(item.Data)
	if _, met := o.series(item.Name, id); met {
		return nil, nil
	}
	header, err := o.fetch(ctx, item.Name, id)
	if errors.Is(err, abe.ErrUnknownSeries) {
		return nil, nil
	}
	return &gateway.Item{Name: item.Name, ID: id.String(), Data: header}, err
}

func (o *opener) knows(collection string, id abe.SeriesID) bool {
	name := seriesName{collection, id}
	return o.recent[name] != nil || o.older[name] != nil
}

// series returns what is known of a series, and whether it had been met before.
func (o *opener) series(collection string, id abe.SeriesID) (s *series, met bool) {
	name := seriesName{collection, id}
	if s, ok := o.recent[name]; ok {
		return s, true
	}
	s, met = o.older[name]
	if !met {
		s = &series{reader: abe.SeriesReader{Keys: o.keys}}
		if id == o.cursor.series {
			s.reader.Expect(id, o.cursor.next)
		}
	}
	if o.recent == nil || len(o.recent) == maxSeries {
		o.older, o.recent = o.recent, map[seriesName]*series{}
	}
	o.recent[name] = s
	return s, met
}
