package sealing

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
)

// maxFetchedLine has room for the base64 of the largest object that a reader takes by default.
const maxFetchedLine = 2 * gateway.DefaultMaxObject

var byteOrderMark = []byte("\ufeff")

// beginsFetched reports whether a file starts as the lines do that get writes for sealed entries.
func beginsFetched(start []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(bytes.TrimPrefix(start, byteOrderMark)), []byte("{"))
}

// fetched is readings for such lines. It holds their headers, since series may be interleaved.
func (o Opener) fetched(dst io.Writer, src io.Reader) (description string, _ error) {
	headers := map[abe.SeriesID][]byte{}
	f := &fetchedFile{Opener: o, headers: headers, series: &abe.SeriesReader{Keys: o.Keys, Fetch: func(id abe.SeriesID) ([]byte, error) {
		if header, ok := headers[id]; ok {
			return header, nil
		}
		return nil, abe.ErrUnknownSeries
	}}}
	t := tally{signed: len(o.Signers) > 0}
	lines := bufio.NewScanner(src)
	lines.Buffer(nil, maxFetchedLine)
	for n := 1; lines.Scan(); n++ {
		reading, isReading, err := f.open(lines.Bytes())
		if err != nil {
			t.add(reading, fmt.Errorf("line %d: %w", n, err))
		} else if isReading {
			t.add(reading, nil)
			if _, err := dst.Write(append(bytes.TrimSuffix(reading.Data, []byte("\n")), '\n')); err != nil {
				return "", err
			}
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return "", fmt.Errorf("a line is longer than the limit of %d bytes", maxFetchedLine)
	} else if err != nil {
		return "", err
	}
	return t.describe()
}

type fetchedFile struct {
	Opener
	headers map[abe.SeriesID][]byte
	series  *abe.SeriesReader
}

// open reports false for a header or an empty line.
func (f *fetchedFile) open(line []byte) (_ abe.Reading, isReading bool, _ error) {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, byteOrderMark))
	if len(line) == 0 {
		return abe.Reading{}, false, nil
	}
	var entry feed.Reading
	if err := entry.UnmarshalJSON(line); err != nil || !entry.Sealed {
		return abe.Reading{}, false, errors.New(`it is not a sealed entry as "tarn initiator get" writes one`)
	}
	switch kind, isFile := abe.KindOf(entry.Data); {
	case isFile && kind != abe.KindSeries:
		reading, err := f.openObject(entry.Data)
		return reading, true, err
	case f.RefuseSeries() != nil:
		return abe.Reading{}, false, f.RefuseSeries()
	case isFile:
		id, _ := abe.IdentifyHeader(entry.Data)
		f.headers[id] = entry.Data
		_ = f.series.AddHeader(entry.Data) // if it does not open, each of its readings says why
		return abe.Reading{}, false, nil
	}
	reading, err := f.series.Open(entry.Data)
	return reading, true, err
}

func (f *fetchedFile) openObject(sealed []byte) (abe.Reading, error) {
	header, err := abe.ReadHeader(bytes.NewReader(sealed))
	if err != nil {
		return abe.Reading{}, err
	}
	var content bytes.Buffer
	_, err = f.Object(&content, bytes.NewReader(sealed))
	return abe.Reading{Info: header.Info, Data: content.Bytes()}, err
}
