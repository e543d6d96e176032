// Package forward hands the readings of a [feed.Reader] to an MQTT broker or an HTTP server.
//
//	backend, err := forward.Open("mqtts://broker.example/coldchain", forward.Options{LoginFile: "broker.login"})
//	if err != nil {
//		return err
//	}
//	defer backend.Close()
//	return reader.FollowTo(ctx, backend)
//
// Each reading goes as the JSON of [feed.Reading.MarshalJSON]. The reader's place moves only
// past those that the backend has acknowledged, and it waits for a backend that is away.
// A reading that the backend will not take is a [feed.ErrRejected].
//
// Readings go to the host in the URL and nowhere else: no proxy is taken from the environment,
// and no redirect is followed. Errors show neither credentials nor the URL's path and query.
package forward

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/feed"
)

// A Backend is a [feed.Sink] with a connection, for one reader at a time.
type Backend interface {
	feed.Sink
	io.Closer
}

// Options say how a backend and its client know each other. Each file is read again for each
// new connection or request, so it may be replaced while a reader runs.
type Options struct {
	// CAFile has the PEM certificates to trust, in place of the system's. It is read once.
	CAFile string
	// CertFile and KeyFile are a client's certificate and its key, in PEM.
	CertFile, KeyFile string
	// LoginFile has one line, USER:PASSWORD.
	LoginFile string
	// TokenFile has a bearer token for an HTTP server (RFC 6750).
	TokenFile string
	// ClientID is for an MQTT broker. By default it is random.
	ClientID string
}

// Open returns the backend at an mqtt, mqtts, http or https URL. It checks the URL and the
// files, and does not connect yet.
//
// An MQTT broker must speak version 5. It gets each reading with QoS 1, under a topic that is
// the URL's path, or "tarn", and then the reading's name, percent-encoded. An HTTP server gets
// POSTs of up to 256 lines, and acknowledges each with any 2xx.
func Open(rawURL string, o Options) (Backend, error) {
	u, err := url.Parse(rawURL)
	switch {
	case err != nil || u.Hostname() == "": // the error would show the URL, with any secret in it
		return nil, errors.New("the backend's URL should be like mqtts://HOST/TOPIC or https://HOST/PATH")
	case strings.Contains(rawURL, "#"):
		return nil, errors.New("the backend's URL has a #, which is no part of a topic or a path")
	case u.User != nil:
		return nil, errors.New("the backend's URL has a user or a password; put them in a file instead")
	}
	var config *tls.Config
	switch u.Scheme {
	case "mqtts", "https":
		config, err = o.tlsConfig(u.Hostname())
	case "mqtt", "http":
		if o.CAFile != "" || o.CertFile != "" || o.KeyFile != "" {
			err = fmt.Errorf("%s:// has no TLS, so it would ignore the certificates; use %[1]ss://", u.Scheme)
		}
	default:
		err = fmt.Errorf("a backend's URL starts with mqtt, mqtts, http or https, not %.20q", u.Scheme)
	}
	switch {
	case err != nil:
		return nil, err
	case u.Scheme == "http" || u.Scheme == "https":
		return newServer(u, config, o)
	}
	return newBroker(u, config, o)
}

// timeFor returns how long a backend may take over so many bytes before it counts as away.
func timeFor(size int) time.Duration {
	const least, bytesPerSecond = 30 * time.Second, 4096
	return least + time.Duration(size/bytesPerSecond)*time.Second
}

// linkError marks a failure of the connection as an outage, unless either side has refused
// the other's TLS, which waiting does not mend.
func linkError(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, badFile := errors.AsType[fileError](err)
	if untrusted || notTLS || badFile || isRefusingAlert(err) {
		return err
	}
	return coap.TryLater(err)
}

// isRefusingAlert reports a TLS alert from the peer, other than of a fault of its own. Over TCP
// package tls gives an alert no exported type.
func isRefusingAlert(err error) bool {
	const internalError = tls.AlertError(80) // RFC 8446, Section 6
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && op.Err.Error() != internalError.Error()
}
