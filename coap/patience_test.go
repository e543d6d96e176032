package coap

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/upstream"
	"github.com/tarn/tarn/edhoc/cred"
)

func TestRetryBacksOffWithJitterAndTellsOnce(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		var told []string
		c := w.dial(&Client{Patience: Patience{
			Waiting: func(cause error) { told = append(told, cause.Error()) },
			Back:    func(time.Duration) { told = append(told, "back") },
		}})
		var tries []time.Time
		err := c.Retry(w.Context(), func() error {
			switch tries = append(tries, time.Now()); {
			case len(tries) < 10:
				return ErrUnreachable
			case len(tries) < 20:
				return &StatusError{Code: ServiceUnavailable}
			}
			return nil
		})
		if want := "[unreachable 5.03 Service Unavailable back]"; err != nil || fmt.Sprint(told) != want {
			w.Errorf("told %v and returned %v, want %s", told, err, want)
		}
		pauses := map[time.Duration]bool{}
		for i, at := range tries[1:] {
			pause, longest := at.Sub(tries[i]), min(2*time.Second<<i, time.Minute)
			if pause < longest/2 || pause > longest {
				w.Errorf("pause %d is %v, want %v or up to half less", i+1, pause, longest)
			}
			pauses[pause] = true
		}
		if len(pauses) < 15 {
			w.Errorf("only %d different pauses", len(pauses))
		}
	})
}

func TestRetryWaitsOnlyForWhatMayPass(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		c := w.dial(&Client{Patience: Patience{Limit: time.Hour}})
		for failure, want := range map[error]time.Duration{
			ErrUnreachable:                          time.Hour,
			upstream.ErrHandshakeLost:               time.Hour,
			&exchange.Challenge{}:                   time.Hour,
			&StatusError{Code: GatewayTimeout}:      time.Hour,
			TryLater(&StatusError{Code: Forbidden}): time.Hour,

			ErrRefused:                                     0,
			&StatusError{Code: Forbidden}:                  0,
			&StatusError{Code: InternalServerError}:        0,
			errors.Join(ErrUnreachable, ErrOutcomeUnknown): 0,
			errors.New("a file is missing"):                0,
		} {
			began := time.Now()
			if err := c.Retry(w.Context(), func() error { return failure }); !errors.Is(err, failure) || time.Since(began) != want {
				w.Errorf("%v: got %v after %v, want it after %v", failure, err, time.Since(began), want)
			}
		}

		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		wantError(w.T, c.Retry(ctx, func() error { return ErrUnreachable }), context.DeadlineExceeded, "unreachable")

		tries := 0
		_ = w.dial(&Client{Patience: Patience{Limit: -1}}).Retry(w.Context(), func() error { tries++; return ErrUnreachable })
		if tries != 1 {
			w.Errorf("%d tries without patience", tries)
		}
	})
}

func TestObserveWaitsForAServerThatStartsLater(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		items := newShelf()
		items.set("/x", []byte("late"))
		observer := watch(w.T, w.dial(&Client{}))
		time.Sleep(time.Hour)
		w.serve(&Server{Handler: items})
		time.Sleep(3 * time.Minute)
		observer.want([]byte("late"))
	})
}

func TestRetryWaitsOutARefusalOnlyAfterTheServerHasAnswered(t *testing.T) {
	for name, spoil := range map[string]func(*world) *Server{
		"its trust is not loaded": func(w *world) *Server {
			w.GatewayTrust.Replace(new(cred.Set))
			return &Server{}
		},
		"a stranger answers":     func(*world) *Server { return &Server{EDHOC: newPair("classic").Gateway} },
		"it has no common suite": func(*world) *Server { return &Server{EDHOC: newPair("pq-kem").Gateway} },
	} {
		simulate(t, "classic", func(w *world) {
			put := func(c *Client) error {
				return c.Retry(w.Context(), func() error {
					_, err := c.Put(w.Context(), "/x", strings.NewReader("1"))
					return err
				})
			}
			var told []error
			srv, trust := w.serve(&Server{}), new(cred.Set)
			trust.Replace(w.GatewayTrust)
			running := w.connect(&Client{Patience: Patience{Limit: 24 * time.Hour, Waiting: func(cause error) { told = append(told, cause) }}})
			w.crash(srv)
			result := make(chan error, 1)
			go func() { result <- put(running) }()
			time.Sleep(10 * time.Minute)

			srv = w.serve(spoil(w))
			if err := put(w.dial(&Client{Patience: Patience{Limit: time.Hour}})); err == nil || errors.Is(err, ErrGaveUp) {
				w.Errorf("%s: a new client got %v, want to fail at once", name, err)
			}
			time.Sleep(10 * time.Minute)
			w.crash(srv)
			w.GatewayTrust.Replace(trust)
			w.serve(&Server{})
			if err := <-result; err != nil || len(told) != 2 || errors.Is(told[1], ErrUnreachable) {
				w.Errorf("%s: got %v, and was told %v, want the silence and then the refusal", name, err, told)
			}
		})
	}
}

func TestRetryDoesNotRepeatWhatMayHaveRun(t *testing.T) {
	simulate(t, "classic", func(w *world) {
		w.serve(&Server{})
		c, tries := w.connect(&Client{Patience: Patience{Limit: time.Hour}}), 0
		err := c.Retry(w.Context(), func() error {
			tries++
			return errors.Join(upstream.ErrHandshakeFailed, ErrOutcomeUnknown) // as for a POST that went with message_3
		})
		if !errors.Is(err, ErrOutcomeUnknown) || tries != 1 {
			w.Errorf("got %v after %d tries", err, tries)
		}
	})
}
