package authority

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/tarn/tarn/abe"
)

// Resealed says what [Authority.ResealReadings] has done.
type Resealed struct {
	abe.Info
	Series, Readings int
	// Torn counts the half-written records that were passed over, and Missing the gaps in
	// the old numbering. The new file shows neither.
	Torn, Missing int
}

// ResealReadings is [Authority.Reseal] for a file of readings. Each series becomes a new
// one, sealed to the given address or, if that is zero, to its own. Any damage other than
// a torn record is an error.
func (a *Authority) ResealReadings(dst io.Writer, src io.Reader, to abe.Address) (Resealed, error) {
	s, err := a.loadLatest()
	if err != nil {
		return Resealed{}, err
	}
	key, err := s.recoveryKey(to)
	if err != nil {
		return Resealed{}, err
	}
	r := resealer{state: s, key: key, old: &abe.SeriesReader{Keys: []abe.UserKey{key}}, fresh: map[abe.SeriesID]*abe.Series{}}
	for record, err := range abe.Records(src) {
		switch id, isHeader := abe.IdentifyHeader(record); {
		case errors.Is(err, abe.ErrTorn):
			r.done.Torn++
			continue
		case err != nil:
		case isHeader:
			err = r.header(id, record)
		default:
			err = r.reading(dst, record)
		}
		if err != nil {
			return Resealed{}, err
		}
	}
	if r.done.Readings == 0 {
		return Resealed{}, errors.New("there is no whole reading to seal again")
	}
	return r.done, nil
}

type resealer struct {
	state *state
	key   *recoveryKey
	old   *abe.SeriesReader
	fresh map[abe.SeriesID]*abe.Series // by the id of the series that each replaces
	done  Resealed
}

func (r *resealer) header(id abe.SeriesID, header []byte) error {
	if err := r.old.AddHeader(header); err != nil {
		return fmt.Errorf("series %v: %w", id, err)
	}
	if r.fresh[id] != nil {
		return nil
	}
	to, err := r.key.destination()
	if err != nil {
		return fmt.Errorf("series %v: %w", id, err)
	}
	r.fresh[id] = &abe.Series{To: to, Lifetime: math.MaxInt64 / 4, Keys: func() ([]abe.PublicKey, error) {
		public, err := r.state.publicFor(to)
		return []abe.PublicKey{public}, err
	}}
	return nil
}

func (r *resealer) reading(dst io.Writer, record []byte) error {
	reading, err := r.old.Open(record)
	if err != nil {
		return err
	}
	sealed, err := r.fresh[reading.Series].Seal(reading.Data)
	if err != nil {
		return err
	}
	if sealed.Number == 0 {
		r.done.Series++
	}
	r.done.Info = sealed.Info
	r.done.Readings++
	r.done.Missing += int(reading.Missing)
	_, err = dst.Write(sealed.AppendRecord(nil))
	return err
}
