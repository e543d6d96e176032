package gateway

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/cbor"
)

const (
	maxRevisionSize = 9 // of a CBOR integer
	maxRenamesSize  = 16 << 20
)

func (h *Keys) renames(r *coap.Request) *coap.Response {
	if r.Method != coap.FETCH || len(r.Query) > 0 {
		return coap.Errorf(coap.MethodNotAllowed, "use FETCH, without a query")
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxRevisionSize+1))
	revision := cbor.NewReader(body)
	after := revision.Uint()
	if err := cmp.Or(err, revision.Close()); err != nil {
		return coap.Errorf(coap.BadRequest, "%v", err)
	}
	return h.serve(r, func(authority.Holder) ([]byte, error) {
		renames, err := h.Authority.RenamesTo(r.Peer.ID, after)
		if err != nil {
			return nil, err
		}
		return renames.MarshalBinary()
	})
}

// FetchRenames asks the [Keys] that c talks to which attributes have been renamed, disabled
// or deleted since it made a public key. The answer decides who reads, so it is taken only
// from a session that the key itself could cross. An authority of the first release knows
// of none.
func FetchRenames(ctx context.Context, c *coap.Client, since abe.KeySummary) (renames authority.Renames, _ error) {
	req, err := coap.NewRequest(ctx, coap.FETCH, RenamesPath, bytes.NewReader(cbor.AppendUint(nil, since.Revision)))
	if err != nil {
		return nil, err
	}
	resp, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	if err := checkSession(since.Info, resp.Peer); err != nil || resp.Code == coap.NotFound {
		return nil, err
	}
	if err := resp.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", RenamesPath, err)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxRenamesSize))
	if err := cmp.Or(err, renames.UnmarshalBinary(data)); err != nil {
		return nil, fmt.Errorf("%s: %w", RenamesPath, err)
	}
	return renames, nil
}
