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

	"github.com/tarn/tarn/gateway"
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

func encodeWitness(m gateway.Mark) []byte {
	b := cbor.AppendUint(cbor.AppendArray(nil, 4), witnessVersion)
	b = cbor.AppendUint(cbor.AppendUint(b, uint64(m.Feed)), m.Sequence)
	return cbor.AppendBytes(b, binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(b)))
}

// readWitness returns 0 if there is no file, or if it is about another stream.
func readWitness(path string, feed uint32) (uint64, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	r := cbor.NewReader(data)
	r.Array()
	r.Uint()
	m := gateway.Mark{Feed: uint32(r.Uint()), Sequence: r.Uint()} //nolint:gosec // encoding it again is the check
	if !bytes.Equal(data, encodeWitness(m)) {
		return 0, fmt.Errorf("%s is damaged, or of a later version; delete it to take the stream as it is", path)
	}
	if m.Feed != feed {
		return 0, nil
	}
	return m.Sequence, nil
}

func (f *witnessFile) save(m gateway.Mark) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.path == "" || m.Sequence <= f.saved {
		return nil
	}
	if err := safefile.Write(f.path, encodeWitness(m), safefile.Secret); err != nil {
		return err
	}
	f.saved = m.Sequence
	return nil
}

func (s *Objects) saveWitness() error {
	return s.witnessFile.save(gateway.Mark{Feed: s.feed, Sequence: s.witness.seen()})
}
