package uart_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/device"
	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/slipmux"
	"github.com/tarn/tarn/coap/uart"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/ptytest"
)

func newLine(t *testing.T) *ptytest.Line {
	t.Helper()
	line := must.Get(ptytest.Open())
	t.Cleanup(line.Close)
	return line
}

// messages passes on what is logged.
type messages chan string

func (m messages) Write(p []byte) (int, error) {
	m <- string(p)
	return len(p), nil
}

func (m messages) await(t *testing.T, text string) {
	t.Helper()
	for {
		select {
		case line := <-m:
			if strings.Contains(line, text) {
				return
			}
		case <-time.After(time.Minute):
			t.Fatalf("%q was not logged", text)
		}
	}
}

// serve echoes each body on a line.
func serve(t *testing.T, authority string) (*coaptest.Pair, messages) {
	t.Helper()
	pair, logged := coaptest.NewPair("pq-kem"), make(messages, 100)
	server := &coap.Server{EDHOC: pair.Gateway, Handler: coap.HandlerFunc(func(r *coap.Request) *coap.Response {
		body, _ := io.ReadAll(r.Body)
		return coap.Bytes(coap.Changed, body)
	})}
	line := must.Get(uart.Listen(must.Get(uart.ParseAddr(authority)), slog.New(slog.NewTextHandler(logged, nil))))
	go server.Serve(line) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { server.Close() })
	return pair, logged
}

// everyByte has those that SLIP escapes, and those that a terminal would act on.
func everyByte() (b []byte) {
	for i := range 3000 {
		b = append(b, byte(i))
	}
	return b
}

func TestClientReachesServerOverANullModem(t *testing.T) {
	near, far := newLine(t), newLine(t)
	ptytest.Join(near, far)
	pair, _ := serve(t, far.Authority())
	client := &coap.Client{Servers: []string{"coap+uart://" + near.Authority() + ":230400"}, EDHOC: pair.Sensor, DialSerial: uart.Dial}
	defer client.Close()
	resp := must.Get(client.Do(must.Get(coap.NewRequest(t.Context(), coap.POST, "/echo", bytes.NewReader(everyByte())))))
	if !bytes.Equal(must.Get(io.ReadAll(resp.Body)), everyByte()) {
		t.Error("the body changed")
	}
}

// A port is the far end of a line, as a device's UART.
type port struct {
	*os.File
	boot time.Time
}

func (p port) WriteByte(b byte) error {
	_, err := p.Write([]byte{b})
	return err
}

func (p port) AwaitByte(deadline time.Duration) (byte, bool, error) {
	var b [1]byte
	must.Do(p.SetReadDeadline(p.boot.Add(deadline)))
	n, err := p.Read(b[:])
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return b[0], n == 1, err
}

func TestDeviceMayComeLateAndBeUnplugged(t *testing.T) {
	path, boot := filepath.Join(t.TempDir(), "sensor"), time.Now()
	pair, logged := serve(t, url.PathEscape(path))
	client := &device.Client{EDHOC: pair.Sensor, Now: func() time.Duration { return time.Since(boot) }, Rand: rand.Reader}
	for range 2 {
		logged.await(t, "waiting for the serial port")
		line := newLine(t)
		must.Do(os.Symlink(line.Path, path))
		logged.await(t, "the serial port is open")

		must.Get(line.Far.WriteString("boot loader 1.0\xc0\nawake \x1b[2J\n\xc0"))
		logged.await(t, `text="awake \x1b[2J"`)
		client.Link = &slipmux.Link{Port: port{line.Far, boot}}
		if resp := must.Get(client.Do(device.Request{Method: codes.POST, Body: everyByte()})); !bytes.Equal(resp.Body, everyByte()) {
			t.Errorf("the body changed: %v", resp.Err())
		}
		must.Do(os.Remove(path))
		line.Close()
	}
}

func TestAFloodOfDiagnosticsIsNotAllLogged(t *testing.T) {
	const flood = 1000
	line, logged := newLine(t), make(messages, flood)
	pc := must.Get(uart.Listen(must.Get(uart.ParseAddr(line.Authority())), slog.New(slog.NewTextHandler(logged, nil))))
	defer pc.Close()
	frames := bytes.Repeat([]byte("\nagain\xc0"), flood)
	slipmux.Encode([]byte("last"), func(b byte) { frames = append(frames, b) })
	must.Get(line.Far.Write(frames))
	_, _, err := pc.ReadFrom(make([]byte, 4))
	must.Succeed(t, err)
	if n := len(logged); n == 0 || n > flood/2 {
		t.Errorf("%d of %d frames were logged", n, flood)
	}
}

func TestWritingNeverWaitsForADeviceThatDoesNotRead(t *testing.T) {
	pc, peer, err := uart.Dial(t.Context(), newLine(t).Authority())
	must.Succeed(t, err)
	for range 1000 {
		must.Get(pc.WriteTo(make([]byte, 1000), peer))
	}
	must.Succeed(t, pc.Close())
	if _, err := pc.WriteTo([]byte{0}, peer); err == nil {
		t.Error("wrote after Close")
	}
}

func TestAddresses(t *testing.T) {
	for authority, want := range map[string]struct {
		path string
		baud int
	}{"ttyUSB0": {"/dev/ttyUSB0", 115200}, "pts%2F3:9600": {"/dev/pts/3", 9600}, "%2Frun%2Fa%3Ab:921600": {"/run/a:b", 921600}} {
		if got := must.Get(uart.ParseAddr(authority)); got.Path != want.path || got.Baud != want.baud || got.String() != authority {
			t.Errorf("%s is %+v", authority, got)
		}
	}
	for authority, cause := range map[string]string{
		"": "not a serial port", "/dev/ttyUSB0": "write ttyUSB0", "tty%": "not a serial port", "ttyS0:fast": "bits a second", "ttyS0:0": "bits a second",
		url.PathEscape(filepath.Join(t.TempDir(), "none")): "no such file",
	} {
		_, _, err := uart.Dial(context.Background(), authority)
		must.Fail(t, err, cause)
	}
	file := filepath.Join(t.TempDir(), "file")
	must.Do(os.WriteFile(file, nil, 0o600))
	_, err := uart.Listen(must.Get(uart.ParseAddr(url.PathEscape(file))), nil)
	must.Fail(t, err, "opening "+file)
	client := &coap.Client{Servers: []string{"coap+uart://ttyS0"}, EDHOC: coaptest.NewPair("classic").Sensor}
	_, err = client.Do(must.Get(coap.NewRequest(t.Context(), coap.GET, "/", nil)))
	must.Fail(t, err, "needs DialSerial")
}
