package jetstream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"sync"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/file/safefile"
)

const witnessVersion = 1

// A witnessFile keeps a witness across restarts. docs/formats.md has its layout.
type witnessFile struct {
	path string // empty if there is none to write

	mu    sync.Mutex // guards saved, and is held during a write
	saved uint64
}

func encodeWitness(feed uint32, s sighting) []byte {
	b := cbor.AppendUint(cbor.AppendArray(nil, 5), witnessVersion)
	b = cbor.AppendUint(cbor.AppendUint(b, uint64(feed)), s.sequence)
	b = cbor.AppendBytes(b, []byte(s.removed))
	return cbor.AppendBytes(b, binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(b)))
}

// readWitness returns the zero sighting if there is no file, or if it is about another stream.
func readWitness(path string, feed uint32) (sighting, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return sighting{}, nil
	} else if err != nil {
		return sighting{}, err
	}
	r := cbor.NewReader(data)
	r.Array()
	r.Uint()
	about := uint32(r.Uint()) //nolint:gosec // encoding it again is the check
	s := sighting{r.Uint(), string(r.Bytes())}
	if !bytes.Equal(data, encodeWitness(about, s)) {
		return sighting{}, fmt.Errorf("%s is damaged, or of a later version; delete it to take the stream as it is", path)
	}
	if about != feed {
		return sighting{}, nil
	}
	return s, nil
}

func (s *Objects) saveWitness() error {
	f, seen := &s.witnessFile, s.witness.seen()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.path == "" || seen.sequence <= f.saved {
		return nil
	}
	if err := safefile.Write(f.path, encodeWitness(s.feed, seen), safefile.Secret); err != nil {
		return err
	}
	f.saved = seen.sequence
	return nil
}
