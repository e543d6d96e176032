// These tests run Tarn against programs from other projects. One skips when its
// program is not installed.

package interop_test

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// A program is another project's, with the Debian package that has it.
type program struct{ name, debian string }

func (p program) require(t *testing.T) {
	t.Helper()
	tier.Program(t, p.name, p.debian)
}

// run returns the program's standard output.
func (p program) run(t *testing.T, env []string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd, stderr := exec.CommandContext(ctx, p.name, args...), new(strings.Builder)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, out, stderr)
	}
	return string(out)
}

// endpoints returns an initiator and a responder that trust each other.
func endpoints(profile string, adjust ...func(*edhoc.Config)) (initiator, responder *edhoc.Endpoint) {
	p := must.Get(edhoc.ParseProfile(profile))
	sensor, gateway := must.Get(p.GenerateKey(edhoc.Initiator, "sensor", nil)), must.Get(p.GenerateKey(edhoc.Responder, "gateway", nil))
	endpoint := func(own, peer *cred.Key) *edhoc.Endpoint {
		cfg := edhoc.Config{Keys: []*cred.Key{own}, Trust: must.Get(cred.NewSet(peer.Credential()))}
		for _, f := range adjust {
			f(&cfg)
		}
		return must.Get(edhoc.NewEndpoint(cfg))
	}
	return endpoint(sensor, gateway), endpoint(gateway, sensor)
}

// echo answers with the body of the request.
func echo(r *coap.Request) *coap.Response {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return coap.Errorf(coap.BadRequest, "%v", err)
	}
	return coap.Bytes(coap.Changed, body)
}

// serve runs srv on loopback, and returns its addresses.
func serve(t *testing.T, srv *coap.Server) (udp, tcp string) {
	t.Helper()
	socket, listener := must.Get(net.ListenPacket("udp", "127.0.0.1:0")), must.Get(net.Listen("tcp", "127.0.0.1:0"))
	// Both end with ErrServerClosed, and any other end fails the test's requests.
	go func() { _ = srv.Serve(socket) }()
	go func() { _ = srv.ServeTCP(listener) }()
	t.Cleanup(func() { srv.Close() })
	return socket.LocalAddr().String(), listener.Addr().String()
}

func randomText(size int) string {
	return strings.Repeat(rand.Text(), size/26+1)[:size]
}
