package forward

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/feed"
)

// A request takes no more lines once it has reached either bound.
const (
	requestLines = 256
	requestBytes = 512 << 10
)

// A server is an HTTP backend.
type server struct {
	url     *url.URL
	options Options
	client  *http.Client
}

func newServer(u *url.URL, config *tls.Config, o Options) (Backend, error) {
	switch {
	case o.ClientID != "":
		return nil, errors.New("a client id is for an MQTT broker")
	case o.LoginFile != "" && o.TokenFile != "":
		return nil, errors.New("an HTTP server takes a login or a token, not both")
	}
	s := &server{url: u, options: o, client: &http.Client{
		Transport:     &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute}, // with no Proxy
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if err := s.authorize(&http.Request{Header: http.Header{}}); err != nil {
		return nil, err
	}
	return s, nil
}

// Deliver halves a request that is rejected, down to the one reading that is at fault.
func (s *server) Deliver(ctx context.Context, readings []feed.Reading) (taken int, _ error) {
	for limit := requestLines; taken < len(readings); {
		var body []byte
		lines := 0
		for ; lines < min(limit, len(readings)-taken) && len(body) < requestBytes; lines++ {
			line, err := readings[taken+lines].MarshalJSON()
			if err != nil {
				return taken, err
			}
			body = append(append(body, line...), '\n')
		}
		switch err := s.post(ctx, body); {
		case errors.Is(err, feed.ErrRejected) && lines > 1:
			limit = lines / 2
		case err != nil:
			return taken, fmt.Errorf("%s://%s: %w", s.url.Scheme, s.url.Host, err)
		default:
			taken += lines
		}
	}
	return taken, nil
}

func (s *server) post(ctx context.Context, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, timeFor(len(body)))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url.String(), bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	req.Header.Set("Content-Type", "application/x-ndjson")
	if err := s.authorize(req); err != nil {
		return err
	}
	resp, err := s.client.Do(req)
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return withoutURL(err)
	case err != nil:
		return linkError(withoutURL(err))
	}
	// The body may repeat a reading or a credential, so it is read only to keep the connection.
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	_ = resp.Body.Close()
	return statusError(resp.StatusCode)
}

func (s *server) authorize(req *http.Request) error {
	if s.options.TokenFile != "" {
		token, err := readLine(s.options.TokenFile)
		req.Header.Set("Authorization", "Bearer "+token)
		return err
	}
	user, password, err := s.options.login()
	if user != "" {
		req.SetBasicAuth(user, password)
	}
	return err
}

// withoutURL keeps a secret in the URL's path or query out of a message.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// statusError returns nil for an acknowledgement. The codes are those of RFC 9110, Section 15.
func statusError(code int) error {
	err := fmt.Errorf("the server answered %d %s", code, http.StatusText(code))
	switch class := code / 100; {
	case class == 2:
		return nil
	case class == 3:
		return fmt.Errorf("%w, and readings follow no redirect; give the final URL", err)
	case class == 5 && code != http.StatusNotImplemented,
		slices.Contains([]int{http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests}, code):
		return coap.TryLater(err)
	case slices.Contains([]int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}, code):
		return fmt.Errorf("%w: %w", feed.ErrRejected, err)
	}
	return err
}

func (s *server) Close() error {
	s.client.CloseIdleConnections()
	return nil
}
