package oscore

import (
	"bytes"
	"cmp"
	"crypto/cipher"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/crypto/small"
)

// UsageLimit is the [Context.Usage] before which a context should be replaced.
// It is the number of records that DTLS 1.3 allows under one AES-CCM key, and
// the other AEADs allow more.
const UsageLimit = 1 << 23

// A Context is one endpoint's security context. It can serve as client and as
// server, and is safe for concurrent use. Make only one Context from a set of
// keys at a time: two would use the same nonces.
type Context struct {
	alg                   *aead.Algorithm
	sender, recipient     cipher.AEAD
	commonIV              []byte
	senderID, recipientID []byte
	idContext             []byte
	omitIDContext         bool

	// wrapped is the kid context of Appendix B.2, if the master derived this context.
	// A client is announcing, and sends it, until the server has answered.
	announcing atomic.Bool
	wrapped    []byte
	master     *Master

	sequence *sequence      // shared by the contexts that have this Sender Key
	forged   *atomic.Uint64 // messages that failed to decrypt; the master's, if there is one
	// forgedBefore is what that count was before these keys could be aimed at.
	forgedBefore uint64

	mu       sync.Mutex // guards the fields below
	window   window
	echo     []byte // the challenge, while the window is lost
	peerNext uint64 // above every sequence number verified from the peer
}

// NewContext derives a context. It keeps no reference to the slices in cfg.
func NewContext(cfg Config) (*Context, error) {
	contexts, err := NewContexts(cfg, cfg.RecipientID)
	if err != nil {
		return nil, err
	}
	return contexts[0], nil
}

// NewContexts derives a context for each of several peers that share one Master
// Secret, with the given IDs in place of cfg.RecipientID. The contexts have one
// Sender Key, so they draw on one sequence. Such peers can pose as each other.
// The result is in the order of the IDs.
func NewContexts(cfg Config, recipientIDs ...[]byte) ([]*Context, error) {
	shared := newSequence(cfg.Sequence, cfg.Reserve)
	contexts, seen := make([]*Context, len(recipientIDs)), make(map[string]bool)
	for i, id := range recipientIDs {
		if seen[string(id)] {
			return nil, fmt.Errorf("oscore: the Recipient ID %x is repeated", id)
		}
		seen[string(id)], cfg.RecipientID = true, id
		var err error
		contexts[i], err = newContext(&cfg, shared)
		if err != nil {
			return nil, fmt.Errorf("oscore: %w", err)
		}
		if cfg.Rederive && !small.Build {
			newMaster(&cfg).adopt(contexts[i])
		}
	}
	return contexts, nil
}

func newContext(cfg *Config, shared *sequence) (*Context, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	in := cfg.keyInputs()
	keys, err := in.Derive()
	if err != nil {
		return nil, err
	}
	defer clear(keys.Sender)
	defer clear(keys.Recipient)

	c := &Context{
		alg:           in.AEAD,
		commonIV:      keys.CommonIV,
		senderID:      append([]byte{}, cfg.SenderID...), // never nil: a request always has a kid
		recipientID:   bytes.Clone(cfg.RecipientID),
		idContext:     bytes.Clone(cfg.IDContext),
		omitIDContext: cfg.OmitIDContext,
		sequence:      shared,
		forged:        new(atomic.Uint64),
		window:        newWindow(cmp.Or(cfg.ReplayWindow, defaultReplayWindow), cfg.ReplayFloor),
		peerNext:      cfg.ReplayFloor,
	}
	if cfg.WindowLost {
		c.echo = newEcho()
	}
	c.sender, err = in.AEAD.New(keys.Sender)
	if err != nil {
		return nil, err
	}
	c.recipient, err = in.AEAD.New(keys.Recipient)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Format prints the IDs and the algorithm, and no key, whatever the verb.
func (c *Context) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "oscore.Context{sender %x, recipient %x, %s}", c.senderID, c.recipientID, c.alg.Name)
}

// RecipientID returns the KID that the peer's requests carry.
func (c *Context) RecipientID() []byte { return bytes.Clone(c.recipientID) }

// IDContext returns the ID Context, or nil if there is none.
func (c *Context) IDContext() []byte { return bytes.Clone(c.idContext) }

// Usage bounds the number of messages that either key has protected, or counts
// forgeries if those are more: the ones tried on this Context, and on any other of its
// [Master] since the run that derived it began. The bound follows from the two sequence
// numbers, so it carries over a restart, as the count does not. It leaves out responses
// to the other peers of [NewContexts]. The context does not enforce [UsageLimit],
// because only the caller knows whether it can get new keys.
func (c *Context) Usage() uint64 {
	c.mu.Lock()
	peer := c.peerNext
	c.mu.Unlock()
	// A key protects a message for each of its owner's numbers, and at most
	// one response for each of the other side's.
	return max(c.sequence.next.Load()+peer, c.forged.Load()-c.forgedBefore)
}

// Overhead returns the most bytes by which protection lengthens an encoded
// message that has no Proxy-Uri.
func (c *Context) Overhead() int {
	const (
		framing      = 1 + 1 // the inner code and a second payload marker
		optionHeader = 2
		outerObserve = 1 + 3
		longerDeltas = 4 // an option may lose the neighbour that kept its delta short
	)
	h := c.requestHeader(make([]byte, maxPartialIVSize))
	return framing + optionHeader + h.size() + outerObserve + longerDeltas + c.sender.Overhead()
}

func (c *Context) requestHeader(partialIV []byte) Header {
	h := Header{PartialIV: partialIV, KID: c.senderID}
	if c.announcing.Load() {
		h.KIDContext = c.wrapped
	} else if !c.omitIDContext {
		h.KIDContext = c.idContext
	}
	return h
}

// isRecipient reports whether the IDs that h carries are the peer's.
func (c *Context) isRecipient(h *Header) bool {
	return (h.KID == nil || bytes.Equal(h.KID, c.recipientID)) && (h.KIDContext == nil || c.isNamedBy(h.KIDContext))
}

func (c *Context) isNamedBy(kidContext []byte) bool {
	return c.idContext != nil && bytes.Equal(kidContext, c.idContext) || c.wrapped != nil && bytes.Equal(kidContext, c.wrapped)
}
