package abe

import (
	"cmp"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"
)

const (
	// ReadingOverhead is what sealing adds to a reading of a series: the series'
	// id, the reading's number and a tag.
	ReadingOverhead = readingPrefix + tagSize
	// MaxReading is the size of the largest reading, before sealing.
	MaxReading = chunkSize
	// DefaultSeriesLifetime is how long one encapsulation serves by default.
	DefaultSeriesLifetime = time.Hour

	readingPrefix = len(SeriesID{}) + 4 // which is also the nonce
)

// A SeriesID is the start of the SHA-256 digest of a series' header. It begins
// each of the series' readings.
type SeriesID [8]byte

// String returns the id in hexadecimal.
func (id SeriesID) String() string { return hex.EncodeToString(id[:]) }

// SeriesID returns the id of the series that h begins. It means nothing for the
// header of an object.
func (h *Header) SeriesID() SeriesID { return seriesIDOf(h.encoded) }

func seriesIDOf(header []byte) SeriesID {
	digest := sha256.Sum256(header)
	return SeriesID(digest[:len(SeriesID{})])
}

// A Series seals many small readings for the price of one encapsulation. Each
// opens alone, in any order, for a reader who has the series' header.
//
// Its key is never stored, so no nonce can repeat: a program that restarts begins
// a new series. So does a Series whose lifetime is over or that [Series.End] has ended,
// with the public key as it is then. Until that moment a revoked reader keeps reading.
//
// Readings are not signed. Anyone who can open one can forge another.
//
// Set the fields before the first call. Seal is safe for concurrent use.
type Series struct {
	// To is whom the readings are for.
	To Address
	// Keys returns the current public keys. It is called as each series begins.
	Keys func() ([]PublicKey, error)
	// Lifetime defaults to [DefaultSeriesLifetime].
	Lifetime time.Duration
	// Retry, if set, is called when a series cannot begin, as when a key has expired. It may
	// wait for a better key, and call try until that returns nil. Seal returns its error.
	Retry func(try func() error) error

	mu      sync.Mutex
	current *runningSeries
}

type runningSeries struct {
	header *Header
	id     SeriesID
	aead   cipher.AEAD
	ends   time.Time
	next   uint64
}

// over consults both clocks: the wall clock can be set back, and the monotonic
// one may stand still while a device sleeps.
func (r *runningSeries) over() bool {
	now := time.Now()
	return r.next > math.MaxUint32 || !now.Before(r.ends) || !now.Round(0).Before(r.ends)
}

// A SealedReading is one reading as a [Series] seals it.
type SealedReading struct {
	Info
	Series SeriesID
	Number uint32
	// Data is what to send: [ReadingOverhead] bytes more than the reading.
	Data []byte
	// Header is the series' header, which is shared and not to be changed. A
	// reader needs it, so send it ahead of reading number zero.
	Header []byte
}

// Seal seals one reading, first beginning a new series if one is due.
func (s *Series) Seal(data []byte) (SealedReading, error) {
	if len(data) > MaxReading {
		return SealedReading{}, fmt.Errorf("a reading of %d bytes is over the limit of %d", len(data), MaxReading)
	}
	reading, err := s.seal(data)
	if err != nil && s.Retry != nil {
		err = s.Retry(func() (err error) {
			reading, err = s.seal(data)
			return err
		})
	}
	return reading, err
}

func (s *Series) seal(data []byte) (SealedReading, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil || s.current.over() {
		var err error
		s.current, err = s.begin()
		if err != nil {
			return SealedReading{}, err
		}
	}
	run := s.current
	number := uint32(run.next)
	run.next++
	prefix := append(make([]byte, 0, len(data)+ReadingOverhead), run.id[:]...)
	prefix = binary.BigEndian.AppendUint32(prefix, number)
	return SealedReading{run.header.Info, run.id, number, run.aead.Seal(prefix, prefix, data, nil), run.header.encoded}, nil
}

// End makes the next reading begin a new series. Call it when a public key has been
// replaced. It is safe for concurrent use with Seal.
func (s *Series) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = nil
}

func (s *Series) begin() (*runningSeries, error) {
	if s.Keys == nil || s.Lifetime < 0 {
		return nil, errors.New("a series needs Keys, and a Lifetime that is not negative")
	}
	keys, err := s.Keys()
	if err != nil {
		return nil, err
	}
	now, lifetime := time.Now(), cmp.Or(s.Lifetime, DefaultSeriesLifetime)
	for _, key := range keys {
		if e, ok := key.(expiringKey); ok { // as a span, so that the end is on both clocks
			lifetime = min(lifetime, e.notes.Expires.Sub(now))
		}
	}
	for {
		run := &runningSeries{header: &Header{Kind: KindSeries}, ends: now.Add(lifetime)}
		run.aead, err = run.header.seal(s.To, keys)
		if err != nil {
			return nil, err
		}
		// Once in 2^32 times the id would make a reading look like a file.
		run.id = run.header.SeriesID()
		if _, clash := KindOf(run.id[:]); !clash {
			return run, nil
		}
	}
}
