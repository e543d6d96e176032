package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/internal/resource"
)

// A Collection is a device's view of one collection on a gateway. Plain objects
// need no such type: use the client's Put, Get and Delete on [TargetOf] the name.
//
// A gateway's refusal is a [*coap.StatusError]. The entries that it returns
// have no Expires or Mark. A Collection is safe for concurrent use.
type Collection struct {
	Client *coap.Client
	Name   string // the path after /objects/, not percent-encoded
	// ContentFormat is kept with each entry that is posted. For sealed data it is that
	// of the content. A gateway of the first release does not keep it.
	ContentFormat Format

	announced   atomic.Pointer[abe.SeriesID] // whose header was posted last
	unchecked   atomic.Bool                  // a gateway has shown that it does not look for that header
	unbatchedAt atomic.Pointer[time.Time]    // when a gateway last showed that it takes no batches
}

const (
	// unavailableTries is how often a request goes to gateways that answer 5.03.
	unavailableTries = 4
	// staleFor is the pause before a store is asked again, if its answer may be stale.
	staleFor = retryAfter * time.Second
)

// Post appends data under an ID of 1 to [MaxIDSize] bytes, such as one from
// [NewID]. However often and through whichever gateways it is sent, the entry
// is stored once, so after any failure it is safe to post it again.
func (c *Collection) Post(ctx context.Context, id string, data []byte) error {
	_, err := c.do(ctx, coap.POST, resource.QueryID+"="+url.QueryEscape(id), data)
	return err
}

// Entry returns the data that was posted under an ID.
func (c *Collection) Entry(ctx context.Context, id string) ([]byte, error) {
	return c.do(ctx, coap.GET, resource.QueryID+"="+url.QueryEscape(id), nil)
}

// do makes a request that is safe to repeat, and returns the response's body.
func (c *Collection) do(ctx context.Context, method coap.Code, query string, body []byte) ([]byte, error) {
	// A CoAP query is no form: a plus sign there is a plus sign.
	target := TargetOf(c.Name) + "?" + strings.ReplaceAll(query, "+", "%20")
	for try := 1; ; try++ {
		data, err := c.once(ctx, method, target, body)
		if try == unavailableTries || !hasCode(err, coap.ServiceUnavailable) && !errors.Is(err, coap.ErrChanged) {
			return data, err
		}
		if errors.Is(err, coap.ErrChanged) {
			continue
		}
		if err := pause(ctx, cmp.Or(c.Client.Transmission.AckTimeout, retryAfter*time.Second)); err != nil {
			return nil, err
		}
	}
}

func (c *Collection) once(ctx context.Context, method coap.Code, target string, body []byte) ([]byte, error) {
	req, err := coap.NewRequest(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Idempotent = true
	if method == coap.POST {
		c.ContentFormat.state(req)
	}
	resp, err := c.Client.Do(req)
	if err != nil {
		return nil, err
	}
	if err := resp.Err(); err != nil {
		return nil, fmt.Errorf("%v %s: %w", method, target, err)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxPageSize+1))
	if len(data) > maxPageSize {
		return nil, fmt.Errorf("%v %s: the response has more than %d bytes", method, target, maxPageSize)
	}
	return data, err
}

func hasCode(err error, code coap.Code) bool {
	status, ok := errors.AsType[*coap.StatusError](err)
	return ok && status.Code == code
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
