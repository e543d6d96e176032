package responder

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/responder/internal/control"
)

var (
	// ErrNotRunning reports a state folder that no responder has open.
	ErrNotRunning = errors.New("no responder is running")
	// ErrNotOwner reports a state folder that is another user's.
	ErrNotOwner = errors.New("permission denied")
)

// An Admin is the state folder of a running responder, as its owner reaches it.
type Admin string

// Sessions returns the responder's sessions, those idle longest first.
func (a Admin) Sessions(ctx context.Context) ([]Session, error) {
	o, err := a.call(ctx, "/sessions", nil, nil)
	return o.Sessions, err
}

// End ends the selected sessions, and returns how many there were.
func (a Admin) End(ctx context.Context, selection Selection) (int, error) {
	body, err := json.Marshal(selection)
	if err != nil {
		return 0, err
	}
	o, err := a.call(ctx, "/end", bytes.NewReader(body), nil)
	return o.Ended, err
}

func (a Admin) backup(ctx context.Context, w io.Writer) (gateway.Tally, error) {
	o, err := a.call(ctx, "/backup", nil, w)
	return o.Tally, err
}

func (a Admin) restore(ctx context.Context, r io.Reader) (gateway.Tally, error) {
	o, err := a.call(ctx, "/restore", io.NopCloser(r), nil)
	return o.Tally, err
}

func (a Admin) notOwner() error {
	return fmt.Errorf("only its owner may use the state folder %s: %w", a, ErrNotOwner)
}

// call makes one request. If stream is set, the response's first part goes there. It
// reads nothing from body if no responder is running.
func (a Admin) call(ctx context.Context, path string, body io.Reader, stream io.Writer) (o outcome, err error) {
	if a == "" {
		return o, errNoState
	}
	// Another user who can write there could stand in for the responder, and
	// be given a backup or supply one.
	if err := safefile.CheckFolder(string(a)); errors.Is(err, fs.ErrPermission) {
		return o, a.notOwner()
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return o, fmt.Errorf("state folder: %w", err)
	}
	conn, err := control.Dial(ctx, string(a))
	if errors.Is(err, fs.ErrPermission) {
		return o, a.notOwner()
	} else if err != nil {
		return o, fmt.Errorf("%w with the state folder %s", ErrNotRunning, a)
	}
	answer, err := control.Call(ctx, conn, path, body, stream)
	if err != nil {
		return o, err
	}
	if err := json.Unmarshal(answer, &o); err != nil {
		return o, fmt.Errorf("the responder's answer is malformed: %w", err)
	}
	return o, o.err()
}

// mayAskResponder is false for a fleet's store that was named alone, since the
// responder in the default state folder may have nothing to do with it.
func (c Config) mayAskResponder() bool { return c.Objects == "" || len(c.Keys) > 0 }
