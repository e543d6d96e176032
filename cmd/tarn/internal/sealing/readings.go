package sealing

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe"
)

// readings writes every reading that opens, and fails afterwards if a whole one did
// not. What a sealer left half written was never a reading, and is only reported.
func (o Opener) readings(dst io.Writer, src io.Reader) (description string, _ error) {
	var t tally
	for reading, err := range (&abe.SeriesReader{Keys: o.Keys}).OpenRecords(src) {
		t.add(reading, err)
		if err != nil {
			continue
		}
		if _, err := dst.Write(append(reading.Data, '\n')); err != nil {
			return "", err
		}
	}
	return t.describe()
}

// A tally is what came of a file of readings.
type tally struct {
	opened, failed, tears int
	failure, tear         error  // the first of each
	inTear                bool   // one tear can leave a part of a record, and then zeros
	missing               uint64 // by the numbers of those that opened
	signed                bool   // each had to be
	weakest               abe.Info
}

func (t *tally) add(reading abe.Reading, err error) {
	torn := errors.Is(err, abe.ErrTorn)
	switch {
	case torn && t.inTear:
	case torn:
		t.tears, t.tear = t.tears+1, cmp.Or(t.tear, err)
	case err != nil:
		t.failed, t.failure = t.failed+1, cmp.Or(t.failure, err)
	default:
		// A file can join series of several schemes, and is post-quantum only if all are.
		if t.opened == 0 || t.weakest.PostQuantum || !reading.PostQuantum {
			t.weakest = reading.Info
		}
		t.opened++
		t.missing += uint64(reading.Missing)
	}
	t.inTear = torn
}

func (t *tally) describe() (string, error) {
	description := fmt.Sprintf("%d readings, which are not signed; %v", t.opened, t.weakest)
	switch {
	case t.failure != nil:
		return "", fmt.Errorf("%d of %d readings did not open; the first: %w", t.failed, t.failed+t.opened, t.failure)
	case t.opened == 0 && t.tear != nil: // it may as well be the remains of an object
		return "", fmt.Errorf("nothing in it is whole: %w", t.tear)
	case t.opened == 0:
		return "no readings", nil
	case t.signed:
		description = fmt.Sprintf("readings: %d, each by a trusted signer; %v", t.opened, t.weakest)
	case t.opened == 1:
		description = fmt.Sprintf("1 reading, which is not signed; %v", t.weakest)
	}
	if t.tears > 0 {
		description += fmt.Sprintf("; half-written records passed over: %d", t.tears)
	}
	if t.missing > 0 {
		description += fmt.Sprintf("; readings missing from their series: %d", t.missing)
	}
	return description, nil
}
