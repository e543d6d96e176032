package capture

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
	"github.com/tarn/tarn/interop/internal/vectorcheck/edhocvectors"
)

// maxVectors keeps a flood of handshakes from filling a disk.
const maxVectors = 1000

var errUnfinished = errors.New("the peer did not go on")

// follow shows and records the secrets of a handshake. Each has a number, since the
// lines of a server's handshakes are mixed.
func (r *Recorder) follow(h *edhoc.Handshake) {
	r.handshakes++
	number := r.handshakes
	r.printSecret(number, "begins, as the %v", h.Role())
	recording := edhocvectors.Follow(h, r.server, func(name string, value []byte) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.printSecret(number, "%s (%d bytes) = %x", rfcName(name), len(value), value)
	})
	r.following[number] = recording
	h.OnEnd(func(failure error) { r.conclude(number, failure) })
}

// printSecret marks every line, so that none is pasted somewhere by mistake.
func (r *Recorder) printSecret(handshake int, format string, args ...any) {
	r.secrets.write(fmt.Appendf(nil, "SECRET #%d %s\n", handshake, fmt.Sprintf(format, args...)))
}

func (r *Recorder) conclude(number int, failure error) {
	r.mu.Lock()
	recording := r.following[number]
	delete(r.following, number)
	r.mu.Unlock()
	if recording == nil {
		return
	}
	vector := recording.End(failure) // It shows values, and so takes the lock.

	r.mu.Lock()
	defer r.mu.Unlock()
	if failure != nil {
		r.printSecret(number, "fails: %s", escape.Line(failure.Error()))
	} else {
		r.printSecret(number, "is done on our side")
	}
	if vector == nil || r.saveVector == nil || r.vectorErr != nil {
		return
	}
	if r.vectors++; r.vectors > maxVectors {
		r.vectorErr = fmt.Errorf("only the first %d handshakes were saved as vectors", maxVectors)
		return
	}
	vector.Name = fmt.Sprintf("%s-%s-%d", vector.Live.Role, r.began.UTC().Format("20060102-150405.000"), number)
	data, err := json.MarshalIndent(struct {
		Source  string                 `json:"source"`
		Version int                    `json:"version"`
		Vectors []*edhocvectors.Vector `json:"vectors"`
	}{"A live handshake, as Tarn saw it. IT HOLDS SECRETS OF THAT SESSION.", vectorcheck.Version, []*edhocvectors.Vector{vector}}, "", " ")
	if err == nil {
		err = r.saveVector(vector.Name+".json", append(data, '\n'))
	}
	r.vectorErr = err
}

// Flush ends the record of each handshake that still waits for its peer. Call it once
// the Client or Server has closed.
func (r *Recorder) Flush() {
	r.mu.Lock()
	waiting := slices.Sorted(maps.Keys(r.following))
	r.mu.Unlock()
	for _, number := range waiting {
		r.conclude(number, errUnfinished)
	}
}

// rfcName spells a value's name as RFC 9528 and its traces in RFC 9529 do.
func rfcName(name string) string {
	if base, ok := strings.CutSuffix(name, "_input"); ok {
		return "input to " + rfcName(base)
	}
	if base, ok := strings.CutSuffix(name, "_info"); ok {
		return "info for " + rfcName(base)
	}
	kind, rest, _ := strings.Cut(name, "_")
	number := name[len(name)-1:]
	switch kind {
	case "message", "context", "error":
		return name
	case "prk", "salt":
		return strings.ToUpper(kind) + "_" + rest
	case "ss":
		return "ss_" + strings.ToUpper(rest)
	case "h":
		return "H(" + rest + ")"
	case "sig":
		return "Signature_or_MAC_" + number
	case "to":
		return "message to be signed " + number
	case "oscore":
		return map[string]string{"master_secret": "OSCORE Master Secret", "master_salt": "OSCORE Master Salt"}[rest]
	}
	return strings.ToUpper(name)
}
