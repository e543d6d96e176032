package abe

import (
	"fmt"
	"io"
	"iter"

	"github.com/tarn/tarn/internal/cbor"
)

// SealedReadings yields the readings in a file of readings as [Series.Seal] returned them,
// for a program that sends them on and has no key. It goes on after an [ErrDamaged], which
// may be an [ErrTorn]. Damage inside a reading shows only to whoever opens it.
func SealedReadings(src io.Reader) iter.Seq2[SealedReading, error] {
	return func(yield func(SealedReading, error) bool) {
		s, headers := newRecordScanner(src), map[SeriesID]*Header{}
		for record, err := range s.records {
			var reading SealedReading
			if kind, _ := KindOf(record); kind == KindSeries {
				h, err := parseSeriesHeader(record)
				if err == nil {
					headers[h.SeriesID()] = h
				}
				continue // If it is damaged, each of its readings reports that.
			} else if err == nil {
				reading, err = s.sealedReading(record, headers)
			}
			if !yield(reading, err) {
				return
			}
		}
	}
}

// sealedReading joins the current record, a reading, to its header.
func (s *recordScanner) sealedReading(record []byte, headers map[SeriesID]*Header) (SealedReading, error) {
	if s.looksFilledIn(record) {
		return SealedReading{}, tornError(s.offset)
	}
	series, number, _ := IdentifyReading(record)
	h := headers[series]
	if h == nil {
		return SealedReading{}, fmt.Errorf("%w: the reading at byte %d has no header before it", ErrDamaged, s.offset)
	}
	return SealedReading{Info: h.Info, Series: series, Number: number, Data: record, Header: h.encoded}, nil
}

// looksFilledIn is wasFilledIn for one who cannot check the tag. It waits for no more of the
// file unless the tag ends as few do by chance.
func (s *recordScanner) looksFilledIn(reading []byte) bool {
	const unlikely = 4 // bytes, which one tag in 2^32 has as zeros
	lost := len(reading) - len(trimTear(reading))
	size := cbor.HeadSize(uint64(len(reading))) + len(reading)
	if lost == 0 || lost < unlikely && len(s.unread) < size+startSize {
		return false
	}
	end := s.endOf(size)
	return (end < size || lost >= unlikely) && s.seriesEndsAt(end)
}
