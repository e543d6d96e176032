package initiator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
	"unicode/utf8"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/gateway/downlink"
	"github.com/tarn/tarn/internal/text/escape"
)

// SendCommand queues the whole payload, as [downlink.Backend.Send] does.
func (c *Conn) SendCommand(ctx context.Context, queue, id string, p Payload) (queued bool, _ error) {
	data, err := p.named(downlink.SignedName(queue, id)).readAll(p.Content)
	if err != nil {
		return false, err
	}
	return (&downlink.Backend{Client: c.Client, Queue: queue}).Send(ctx, downlink.Command{ID: id, Data: data})
}

// An Obeyer deals with a command, for [downlink.Device.Take].
type Obeyer func(downlink.Command) (downlink.Outcome, error)

// WriteCommands writes each command to out, and ends its line.
func WriteCommands(out io.Writer) Obeyer {
	sync := sealing.SyncerOf(out)
	return func(c downlink.Command) (downlink.Outcome, error) {
		if _, err := out.Write(append(bytes.TrimSuffix(c.Data, []byte("\n")), '\n')); err != nil {
			return downlink.Outcome{}, err
		}
		return downlink.Outcome{}, sync()
	}
}

// RunCommands runs a program for each command. If that cannot be started or is killed, the
// command has no outcome, and so comes again.
func RunCommands(program string, stderr io.Writer) Obeyer {
	return func(c downlink.Command) (downlink.Outcome, error) {
		var output headBuffer
		run := exec.Command(program) //nolint:gosec,noctx // The user has named it, and it decides when it is done.
		run.Stdin, run.Stdout, run.Stderr = bytes.NewReader(c.Data), &output, stderr
		run.Env = append(os.Environ(), "TARN_COMMAND_ID="+c.ID)
		run.WaitDelay = time.Second // for a child that the program leaves running with its output
		err := run.Run()
		if run.ProcessState == nil || !run.ProcessState.Exited() {
			return downlink.Outcome{}, fmt.Errorf("command %s is not acknowledged: %w", c.ID, err)
		}
		return downlink.Outcome{Failed: !run.ProcessState.Success(), Output: output}, nil
	}
}

// A headBuffer keeps as much of what is written to it as an outcome can hold.
type headBuffer []byte

func (b *headBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), downlink.MaxOutput-len(*b))]...)
	return len(p), nil
}

// OpenCommands passes each command to do, opened and checked if there is an opener. One that
// fails the check is acknowledged as failed, or it would block the queue. But one that a
// refreshed key may open stays.
func (c *Conn) OpenCommands(queue string, opener *sealing.Opener, do Obeyer) Obeyer {
	if opener == nil {
		return do
	}
	return func(command downlink.Command) (downlink.Outcome, error) {
		o := *opener
		o.Name = downlink.SignedName(queue, command.ID)
		if o.Since.IsZero() { // A signature without a name could be that of any other object.
			o.Since = time.Unix(0, 0)
		}
		var opened bytes.Buffer
		switch _, err := o.Object(&opened, bytes.NewReader(command.Data)); {
		case errors.Is(err, abe.ErrLaterEpoch):
			return downlink.Outcome{}, fmt.Errorf("command %s: %w", command.ID, err)
		case err != nil:
			c.remarkf("command %s is refused: %v", command.ID, err)
			return downlink.Outcome{Failed: true, Output: []byte("refused: " + err.Error())}, nil
		}
		return do(downlink.Command{ID: command.ID, Data: opened.Bytes()})
	}
}

// WriteStatus writes one line, of text or JSON.
func WriteStatus(out io.Writer, s downlink.Status, asJSON bool) error {
	state, since := "done", s.Acknowledged
	if s.Acknowledged.IsZero() {
		state, since = "waiting", s.Queued
	} else if s.Failed {
		state = "failed"
	}
	if !asJSON {
		line := fmt.Sprintf("%s %s %s", s.ID, state, since.Format(time.RFC3339))
		if output := bytes.TrimSpace(s.Output); len(output) > 0 {
			line += " " + escape.Line(string(output))
		}
		_, err := fmt.Fprintln(out, line)
		return err
	}

	line := struct {
		ID           string    `json:"id"`
		State        string    `json:"state"`
		Queued       time.Time `json:"queued"`
		Acknowledged time.Time `json:"acknowledged,omitzero"`
		Output       string    `json:"output,omitempty"`
		OutputBase64 []byte    `json:"output_base64,omitempty"`
	}{ID: s.ID, State: state, Queued: s.Queued, Acknowledged: s.Acknowledged}
	if utf8.Valid(s.Output) {
		line.Output = string(s.Output)
	} else {
		line.OutputBase64 = s.Output
	}
	return json.NewEncoder(out).Encode(line)
}
