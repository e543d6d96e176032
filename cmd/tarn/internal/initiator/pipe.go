package initiator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// linePatience is how long a run that has failed waits for the end of a line.
const linePatience = time.Second

// A pipe is an input that cannot be read again, and that may stay silent for long.
type pipe struct {
	src io.Reader
	// beforeRead, if set, deals with what was read so far. Unless it succeeds, no more is taken.
	beforeRead func() error
	// ctx ends a Read that waits. The read of src is then left under way, in pending.
	ctx     context.Context
	pending chan pipeRead

	lines   int // that were read to their end
	midLine bool
	ended   bool // which a terminal says only once
}

type pipeRead struct {
	data []byte
	err  error
}

func (p *pipe) Read(b []byte) (int, error) {
	if p.beforeRead != nil {
		if err := p.beforeRead(); err != nil {
			return 0, err
		}
	}
	data, err := p.take(p.ctx, len(b))
	return copy(b, data), err
}

// take reads up to size bytes, unless an earlier read is still under way.
func (p *pipe) take(ctx context.Context, size int) ([]byte, error) {
	if p.ended {
		return nil, io.EOF
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if p.pending == nil {
		p.pending = make(chan pipeRead, 1)
		go func(done chan<- pipeRead) {
			b := make([]byte, size)
			n, err := p.src.Read(b)
			done <- pipeRead{b[:n], err}
		}(p.pending)
	}
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case got := <-p.pending:
		p.pending, p.ended = nil, errors.Is(got.err, io.EOF)
		if len(got.data) > 0 {
			p.lines += bytes.Count(got.data, []byte("\n"))
			p.midLine = got.data[len(got.data)-1] != '\n'
		}
		return got.data, got.err
	}
}

// stop says how far p was read. It first takes the rest of a line that is begun, which the
// pipe's next reader would otherwise post as a line of its own.
func (p *pipe) stop() string {
	ctx, cancel := context.WithTimeout(context.Background(), linePatience)
	defer cancel()
	for p.midLine {
		switch _, err := p.take(ctx, 1); {
		case errors.Is(err, io.EOF):
			p.lines, p.midLine = p.lines+1, false
		case err != nil:
			return fmt.Sprintf("read into line %d, whose end has not come", p.lines+1)
		}
	}
	return fmt.Sprintf("read up to line %d, and no further", p.lines)
}
