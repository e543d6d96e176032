package bench

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/crypto/aead"
)

const (
	mebibyte     = 1 << 20
	streamPiece  = mebibyte // of the object, for each turn
	streamMemory = 32       // MiB
)

// streamRows pass one object from a sealer to a reader a piece at a time, so
// that neither a disk nor the whole object is needed. Bare AES-GCM takes a turn
// on every piece, between the same buffers.
func streamRows(r *runner) {
	structure := must(policy.ParseStructure([]byte(`{"dimensions": [{"name": "Role", "values": ["Medic"]}]}`)))
	master := must(covercrypt.Scheme().Setup(abe.Config{Structure: structure}))
	key := must(master.Issue(abe.Grant{Holder: "medic", Address: abe.Address{Attributes: policy.MustParseSet("Role::Medic")}}))
	public := must(master.Public())
	content, opened := make([]byte, streamPiece), make([]byte, streamPiece)
	link := &timedLink{buffer: bytes.NewBuffer(make([]byte, 0, 3*streamPiece))}
	bareSeal, bareOpen := bareGCM(content, opened)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	w := must(abe.Seal(link, abe.Address{Policy: policy.MustParse("Role::Medic")}, public))
	must(w.Write(content)) // a piece ahead, since the reader must see past what it releases
	reader := must(abe.Open(link, key))
	steps := []func(){func() { must(w.Write(content)) }, bareSeal, func() { must(io.ReadFull(reader, opened)) }, bareOpen}
	// A sample is of several pieces, so that it takes in its share of pauses.
	const piecesInSample = 16
	pieces, spent := r.scaled(1024), make([][]float64, len(steps))
	for i := range spent {
		spent[i] = make([]float64, (pieces+piecesInSample-1)/piecesInSample)
	}
	for piece := range pieces {
		for i, step := range steps {
			link.spent = 0
			start := time.Now()
			step()
			spent[i][piece/piecesInSample] += microseconds(time.Since(start) - link.spent)
		}
	}
	check(w.Close())
	if must(io.Copy(io.Discard, reader)) != streamPiece {
		check(errors.New("the object did not come out whole"))
	}
	runtime.ReadMemStats(&after)

	speed := func(times []float64) (f Figure) {
		for i, t := range times {
			f.samples = append(f.samples, float64(min(piecesInSample, pieces-i*piecesInSample))*streamPiece/max(1, t))
		}
		return f
	}
	for i, verb := range []string{"seal", "open"} {
		r.add(Row{
			Name: fmt.Sprintf("%s %d MiB", verb, pieces), Value: speed(spent[2*i]), Unit: "MB/s",
			Baseline: speed(spent[2*i+1]), Against: "bare AES-256-GCM", Target: atLeast(0.8),
		})
	}
	r.add(Row{
		Name: "allocated to seal and open them", Value: exactly(float64(after.TotalAlloc-before.TotalAlloc) / mebibyte), Unit: "MiB",
		Baseline: exactly(streamMemory), Against: "the budget", Target: atMost(1),
	})
}

// A timedLink stands for a disk or a network. Its own copying is left out of the
// figures, since the baseline has none.
type timedLink struct {
	buffer *bytes.Buffer
	spent  time.Duration
}

func (l *timedLink) Read(p []byte) (int, error)  { return l.time(l.buffer.Read, p) }
func (l *timedLink) Write(p []byte) (int, error) { return l.time(l.buffer.Write, p) }

func (l *timedLink) time(move func([]byte) (int, error), p []byte) (int, error) {
	start := time.Now()
	n, err := move(p)
	l.spent += time.Since(start)
	return n, err
}

// bareGCM returns the sealing of content, and its opening into opened, in chunks of 64 KiB.
func bareGCM(content, opened []byte) (seal, open func()) {
	const chunk = 64 << 10
	gcm := must(aead.ByName("A256GCM").New(make([]byte, 32)))
	nonce, sealed := make([]byte, gcm.NonceSize()), make([]byte, 0, 2*len(content))
	seal = func() {
		sealed = sealed[:0]
		for at := 0; at < len(content); at += chunk {
			sealed = gcm.Seal(sealed, nonce, content[at:at+chunk], nil)
		}
	}
	open = func() {
		out := opened[:0]
		for at := 0; at < len(sealed); at += chunk + gcm.Overhead() {
			out = must(gcm.Open(out, nonce, sealed[at:at+chunk+gcm.Overhead()], nil))
		}
	}
	return seal, open
}
