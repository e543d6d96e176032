package forward

import (
	"bufio"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/test/must"
)

func readings(n int) (all []feed.Reading) {
	for i := range n {
		all = append(all, feed.Reading{ID: strconv.Itoa(i), Name: "truck/1", Data: []byte(strconv.Itoa(i))})
	}
	return all
}

func fileOf(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must.Succeed(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func open(t *testing.T, url string, o Options) Backend {
	t.Helper()
	backend, err := Open(url, o)
	must.Succeed(t, err)
	t.Cleanup(func() { backend.Close() })
	return backend
}

// isWaitedFor reports whether a reader would try again after err.
func isWaitedFor(err error) bool {
	return errors.Is(err, coap.TryLater(io.EOF).(interface{ Unwrap() []error }).Unwrap()[1])
}

func TestServerGetsBatchesOverTLS(t *testing.T) {
	var got []string
	requests := 0
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests++; r.Header.Get("Authorization") != "Bearer hunter2" || r.URL.String() != "/in?k=v" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			var reading feed.Reading
			must.Do(reading.UnmarshalJSON(lines.Bytes()))
			got = append(got, reading.ID)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ca := fileOf(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))

	token := fileOf(t, "expired")
	backend := open(t, server.URL+"/in?k=v", Options{CAFile: ca, TokenFile: token})
	_, err := backend.Deliver(t.Context(), readings(1))
	must.Fail(t, err, "401")
	must.Succeed(t, os.WriteFile(token, []byte("\ufeffhunter2 \r\n"), 0o600))
	taken, err := backend.Deliver(t.Context(), readings(300))
	if err != nil || taken != 300 || requests != 3 || len(got) != 300 || got[299] != "299" {
		t.Errorf("%d were taken and %d arrived, in %d requests: %v", taken, len(got), requests, err)
	}

	_, err = open(t, strings.Replace(server.URL, "127.0.0.1", "localhost", 1), Options{CAFile: ca}).Deliver(t.Context(), readings(1))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); !untrusted || isWaitedFor(err) {
		t.Errorf("with a certificate for another name: %v", err)
	}
}

func TestOnlyA2xxAcknowledges(t *testing.T) {
	var status, elsewhere atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			elsewhere.Add(1)
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(int(status.Load()))
		fmt.Fprint(w, r.Header, r.URL)
	}))
	backend := open(t, server.URL+"/secret?secret", Options{LoginFile: fileOf(t, "user:secret")})
	check := func(when string, waited bool) {
		t.Helper()
		taken, err := backend.Deliver(t.Context(), readings(2))
		if taken != 0 || err == nil || isWaitedFor(err) != waited || strings.Contains(err.Error(), "secret") || elsewhere.Load() != 0 {
			t.Errorf("%s: %d were taken and %d redirected: %v", when, taken, elsewhere.Load(), err)
		}
	}
	for code, waited := range map[int32]bool{302: false, 307: false, 308: false, 403: false, 404: false, 429: true, 500: true, 503: true} {
		status.Store(code)
		check(fmt.Sprint(code), waited)
	}
	server.Close()
	check("with no server", true)
}

// Go sends nothing for loopback through a proxy, so this looks at the setting itself.
func TestNoProxyComesFromTheEnvironment(t *testing.T) {
	if open(t, "https://localhost", Options{}).(*server).client.Transport.(*http.Transport).Proxy != nil {
		t.Error("the transport has a proxy")
	}
}

func TestRejectionIsNarrowedToOneReading(t *testing.T) {
	var got []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lines := slices.Collect(strings.Lines(string(must.Get(io.ReadAll(r.Body)))))
		switch {
		case len(lines) > 4:
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		case strings.Contains(strings.Join(lines, ""), `"id":"13"`):
			w.WriteHeader(http.StatusBadRequest)
		default:
			got = append(got, lines...)
		}
	}))
	defer server.Close()
	if taken, err := open(t, server.URL, Options{}).Deliver(t.Context(), readings(20)); taken != 13 || len(got) != 13 || !errors.Is(err, feed.ErrRejected) {
		t.Errorf("%d were taken and %d arrived: %v", taken, len(got), err)
	}
}

func TestOpenNamesTheFaultAndShowsNoPassword(t *testing.T) {
	secret := fileOf(t, "secret")
	for _, c := range []struct {
		url  string
		o    Options
		want string
	}{
		{"mqtt://user:secret@localhost", Options{}, "in a file"},
		{"https://localhost:secret", Options{}, "should be like"},
		{"localhost:1883", Options{}, "should be like"},
		{"ws://localhost", Options{}, `not "ws"`},
		{"mqtt://localhost", Options{CAFile: secret}, "use mqtts://"},
		{"mqtts://localhost", Options{CAFile: secret}, "no certificate"},
		{"mqtts://localhost", Options{CertFile: secret}, "go together"},
		{"mqtts://localhost", Options{CertFile: secret, KeyFile: secret}, "PEM"},
		{"mqtt://localhost", Options{LoginFile: secret}, "USER:PASSWORD"},
		{"mqtt://localhost", Options{TokenFile: secret}, "not a token"},
		{"mqtt://localhost/a/+", Options{}, "without +"},
		{"mqtt://localhost/a/%23", Options{}, "without +"},
		{"mqtt://localhost/a/#", Options{}, "has a #"},
		{"mqtt://localhost/%00", Options{}, "without +"},
		{"https://localhost", Options{TokenFile: fileOf(t, "secret\nsecret")}, "one line"},
		{"https://localhost", Options{TokenFile: secret, LoginFile: secret}, "not both"},
	} {
		_, err := Open(c.url, c.o)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(strings.ReplaceAll(err.Error(), secret, ""), "secret") {
			t.Errorf("%s: got %v, want %q", c.url, err, c.want)
		}
	}
}

func TestAServerThatRefusesOurTLSIsNotWaitedFor(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11} //nolint:gosec // too old, on purpose
	server.StartTLS()
	defer server.Close()
	_, err := open(t, server.URL, Options{}).Deliver(t.Context(), readings(1))
	if must.Fail(t, err, "protocol version"); isWaitedFor(err) {
		t.Errorf("it waits after %v", err)
	}
}
