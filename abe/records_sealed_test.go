package abe

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/tarn/tarn/internal/test/must"
)

// forwarded returns what a reader opens of the readings that SealedReadings yields.
func forwarded(t *testing.T, file []byte) (opened []string, damage error) {
	t.Helper()
	reader := &SeriesReader{Keys: []UserKey{alice}}
	for sealed, err := range SealedReadings(bytes.NewReader(file)) {
		if err != nil {
			if !errors.Is(err, ErrTorn) {
				damage = err
			}
			continue
		}
		must.Succeed(t, reader.AddHeader(sealed.Header))
		reading, err := reader.Open(sealed.Data)
		must.Succeed(t, err)
		opened = append(opened, string(reading.Data))
	}
	return opened, damage
}

func TestSealedReadingsLeaveOutWhatIsTorn(t *testing.T) {
	first, second := records(t, newSeries(public), "1\n2\n"), records(t, newSeries(public), "3\n")
	for lost := 4; lost < ReadingOverhead; lost++ {
		torn := first[:len(first)-lost]
		for _, file := range [][]byte{slices.Concat(torn, second), slices.Concat(torn, make([]byte, lost), second)} {
			if got, damage := forwarded(t, file); damage != nil || !slices.Equal(got, []string{"1", "3"}) {
				t.Errorf("with %d bytes lost: %q, %v", lost, got, damage)
			}
		}
	}
}

func TestSealedReadingsNeedTheirHeader(t *testing.T) {
	first, second := records(t, newSeries(public), "1\n2\n"), records(t, newSeries(public), "3\n")
	first[10] ^= 1 // in the authority's id
	if got, damage := forwarded(t, slices.Concat(first, second)); !errors.Is(damage, ErrDamaged) || !slices.Equal(got, []string{"3"}) {
		t.Errorf("%q, %v", got, damage)
	}
}

func TestSealedReadingsWaitForNoLaterByte(t *testing.T) {
	file := &endWatcher{Reader: iotest.OneByteReader(bytes.NewReader(records(t, newSeries(public), "1\n")))}
	for range SealedReadings(file) {
		if file.ended {
			t.Error("the reading came only at the end of the file")
		}
	}
}

type endWatcher struct {
	io.Reader
	ended bool
}

func (r *endWatcher) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.ended = err != nil
	return n, err
}
