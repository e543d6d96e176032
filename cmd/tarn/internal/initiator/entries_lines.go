package initiator

import (
	"bytes"
	"context"
	"io"

	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/gateway/feed"
)

// A lineSink writes each reading as a line.
type lineSink struct {
	out     io.Writer
	asJSON  bool
	durable bool // a cursor's file depends on it
	remarkf func(format string, args ...any)
	begun   bool
}

func (r *receiver) newLineSink(out io.Writer) *lineSink {
	return &lineSink{out: out, asJSON: r.JSON, durable: r.CursorFile != "", remarkf: r.conn.remarkf}
}

// Deliver implements [feed.Sink]. It returns once a file has the lines on its disk, so
// that a power cut repeats an entry rather than lose one.
func (s *lineSink) Deliver(_ context.Context, readings []feed.Reading) (int, error) {
	var lines []byte
	for _, reading := range readings {
		line := bytes.TrimSuffix(reading.Data, []byte("\n"))
		if s.asJSON || reading.Sealed { // sealed data may hold any byte, so it is no line as it is
			var err error
			if line, err = reading.MarshalJSON(); err != nil {
				return 0, err
			}
		}
		lines = append(append(lines, line...), '\n')
	}
	if !s.begun {
		lines, s.begun = s.afterHalfLine(lines), true
	}
	_, err := s.out.Write(lines)
	if err == nil && s.durable {
		err = sealing.SyncerOf(s.out)()
	}
	if err != nil {
		return 0, err
	}
	return len(readings), nil
}

// afterHalfLine returns what to write for lines, if an earlier run may have been cut short.
func (s *lineSink) afterHalfLine(lines []byte) []byte {
	if rest, same := bytes.CutPrefix(lines, halfLine(s.out, lines)); same {
		return rest
	}
	s.remarkf("warning: the output ended in the middle of a line, which is not a whole entry; starting a new one")
	return append([]byte{'\n'}, lines...)
}
