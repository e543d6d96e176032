package coap

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tarn/tarn/coap/internal/exchange"
	"github.com/tarn/tarn/coap/internal/mark"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/coap/internal/upstream"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// Errors of a [Client]. Test for them with [errors.Is]; more than one may hold.
var (
	// ErrRefused means that we do not trust the server, or that it says it
	// does not trust us. What the server says at that point is not
	// authenticated.
	ErrRefused = errors.New("refused")

	// ErrUnreachable means that no server answered.
	ErrUnreachable = upstream.ErrUnreachable

	// ErrOutcomeUnknown means that a request was sent, at least in part, and
	// that no verified response told what became of it, so the server may or
	// may not have acted on it. It is reported only for a request that is not
	// idempotent. Test for it first: if another of these holds too, that is no
	// proof that the request had no effect.
	ErrOutcomeUnknown = errors.New("the request may or may not have been acted on")

	// ErrCombineRefused means that the server seems not to take a request together
	// with the last message of a handshake, and that the request could not safely be
	// sent again. The client's next handshake sends the two apart.
	ErrCombineRefused = upstream.ErrCombineRefused

	// ErrNoMessage4 means that the endpoint is set to end a handshake with message_4,
	// and that the server sent none.
	ErrNoMessage4 = upstream.ErrNoMessage4

	// ErrUnverified means that the only answers to a request did not decrypt, or
	// were not protected. Anyone can send those, so ErrUnreachable holds too once
	// the retransmissions are used up.
	ErrUnverified = exchange.ErrUnverified

	// ErrOwnCredential means that the peer refused a handshake in which we presented
	// a credential that by our clock has expired, or is not valid yet.
	ErrOwnCredential = errors.New("our credential is out of date")

	// ErrChanged comes from a response body whose resource changed between
	// two blocks. Ask for it again.
	ErrChanged = transfer.ErrChanged

	// ErrClientClosed means that [Client.Close] was called.
	ErrClientClosed = upstream.ErrClientClosed
)

// Errors of a [Server].
var (
	// ErrBodyTooLarge comes from a request body that passes [Limits.Body].
	ErrBodyTooLarge = transfer.ErrTooLarge

	// ErrServerClosed is what Serve returns after Close or Shutdown.
	ErrServerClosed = errors.New("coap: server closed")
)

// An UntriedError is the refusal of a message_1, where one of our keys fits other
// profiles that the peer may accept. See [edhoc.Handshake.Untried].
type UntriedError struct {
	Err      error
	Profiles []edhoc.Profile
}

func (e *UntriedError) Error() string {
	names := make([]string, len(e.Profiles))
	for i, p := range e.Profiles {
		names[i] = p.String()
	}
	return fmt.Sprintf("%v; our key also fits profile %s, which was not tried", e.Err, strings.Join(names, " or "))
}

func (e *UntriedError) Unwrap() error { return e.Err }

// explainHandshake adds to the error of h the causes that only our side knows, and
// makes it an [ErrRefused] if it is about trust.
func explainHandshake(h *edhoc.Handshake, err error) error {
	if err == nil {
		return nil
	}
	if profiles := h.Untried(); len(profiles) > 0 {
		err = &UntriedError{err, profiles}
	}
	// A peer does not say why it distrusts a credential.
	if _, byPeer := errors.AsType[*edhoc.PeerError](err); byPeer && h.Local() != nil {
		if invalid := h.Local().ValidAt(wallclock.Now()); invalid != nil {
			cause := strings.TrimPrefix(invalid.Error(), cred.ErrUntrusted.Error()+": ")
			err = fmt.Errorf("%w; %w: %s", err, ErrOwnCredential, cause)
		}
	}
	if edhoc.Refused(err) {
		return mark.As(err, ErrRefused)
	}
	return err
}
