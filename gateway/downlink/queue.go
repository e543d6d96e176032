package downlink

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/internal/resource"
)

// maxListing is room for MaxQueued commands and their acknowledgements, under the longest prefix.
const maxListing = 4 << 20

var (
	errGone     = errors.New("the object that was listed is gone")
	errReplaced = fmt.Errorf("%w, and another has its name", errGone)
)

// A queue makes the requests of both ends.
type queue struct {
	client *coap.Client
	prefix string
}

// list returns what the peer itself and those at the other end have written.
func (q queue) list(ctx context.Context, at end, others ...cred.Fingerprint) (listing, error) {
	target := fmt.Sprintf("%s?%s=%s", gateway.TargetOf(q.prefix), resource.QueryBy, resource.Self)
	for _, writer := range others {
		target += fmt.Sprintf("&%s=%v", resource.QueryBy, writer)
	}
	links, _, err := q.do(ctx, coap.GET, target, nil, maxListing)
	if err != nil {
		return listing{}, err
	}
	return parseListing(string(links), gateway.TargetOf(q.prefix), at, others)
}

// put stores data under a name that starts with start, and that nobody can foresee.
func (q queue) put(ctx context.Context, start string, data []byte) error {
	_, _, err := q.do(ctx, coap.PUT, gateway.TargetOf(q.prefix+start+"."+gateway.NewID()), data, 0)
	return err
}

// get fetches the very object that was listed. Once that is deleted, any peer can take its name.
func (q queue) get(ctx context.Context, o object, limit int) ([]byte, error) {
	data, etag, err := q.do(ctx, coap.GET, o.target, nil, limit)
	switch {
	case isNotFound(err):
		return nil, errGone
	case etag != nil && hex.EncodeToString(etag) != o.etag, err == nil && etag == nil:
		return nil, errReplaced
	}
	return data, err
}

func (q queue) delete(ctx context.Context, o object) error {
	if _, _, err := q.do(ctx, coap.DELETE, o.target, nil, 0); !isNotFound(err) {
		return err
	}
	return nil
}

// do makes a request that is safe to repeat, and returns the response's body and ETag.
func (q queue) do(ctx context.Context, method coap.Code, target string, body []byte, limit int) (data, etag []byte, _ error) {
	err := q.client.Retry(ctx, func() error {
		req, err := coap.NewRequest(ctx, method, target, bytes.NewReader(body))
		if err != nil {
			return err
		}
		resp, err := q.client.Do(req)
		if err != nil {
			return err
		}
		if err := resp.Err(); err != nil {
			return fmt.Errorf("%v %s: %w", method, target, err)
		}
		etag, _ = resp.Options.Get(coap.ETag)
		data, err = io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
		if len(data) > limit {
			return fmt.Errorf("%v %s: the response has more than %d bytes", method, target, limit)
		}
		return err
	})
	return data, etag, err
}

func isNotFound(err error) bool {
	status, ok := errors.AsType[*coap.StatusError](err)
	return ok && status.Code == coap.NotFound
}
