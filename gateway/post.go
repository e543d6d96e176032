package gateway

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io"
	"iter"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/internal/resource"
	"github.com/tarn/tarn/internal/cbor"
)

// NewID returns a random ID for an entry.
func NewID() string {
	var id [12]byte
	rand.Read(id[:])
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func (h *Objects) post(c *call) (*coap.Response, error) {
	id, named := c.QueryValue(resource.QueryID)
	_, isReading := c.QueryValue(resource.QueryReading)
	_, isBatch := c.QueryValue(queryBatch)
	format, wellFormed := postedFormat(c.Request)
	what, limit := "an entry of a collection", MaxEntrySize
	if isBatch {
		what, limit = "a batch", MaxBatchSize
	}
	switch {
	case !wellFormed:
		return coap.Errorf(coap.BadRequest, "the query of a batch is %q, with or without %s=NUMBER", queryBatch, queryFormat), nil
	case named && isReading:
		return coap.Errorf(coap.BadRequest, "a reading's id follows from its data"), nil
	case named && !validID(id):
		return coap.Errorf(coap.BadRequest, "an entry's id has 1 to %d bytes", MaxIDSize), nil
	case c.Size > int64(limit):
		return tooLarge(what, limit), nil
	}
	body := h.posts.begin(c, maxPosting)
	defer body.end()
	data, err := io.ReadAll(io.LimitReader(body, int64(limit)+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > limit:
		return tooLarge(what, limit), nil
	case isBatch:
		return h.postBatch(c, body, data, format)
	case isReading:
		if id, _, named = readingID(data); !named {
			return coap.Errorf(coap.BadRequest, "%d bytes are too few for a reading", len(data)), nil
		}
	case !named:
		id = NewID()
	}
	receipts, err := h.add(c, []Entry{{ID: id, Data: data}}, format)
	if err != nil {
		return nil, err
	}
	resp := written(receipts[0].Added)
	if !named {
		resp.Options.Set(coap.LocationQuery, []byte(resource.QueryID+"="+id))
	}
	return resp, nil
}

// postBatch answers with how many of a batch's entries the collection holds. It is an
// error only if the first is refused, so that an error never hides a stored entry.
func (h *Objects) postBatch(c *call, body *upload, batch []byte, format Format) (*coap.Response, error) {
	entries, err := decodeBatch(batch)
	if err != nil {
		return coap.Errorf(coap.BadRequest, "%v", err), nil
	}
	if err := body.hold(len(entries) * entryCost); err != nil {
		return nil, err
	}
	receipts, err := h.add(c, entries, format)
	if len(receipts) == 0 {
		return nil, err
	}
	if errors.Is(err, ErrUnavailable) {
		h.logFailure(c, err)
	}
	resp := content(formatCBOR, cbor.AppendUint(nil, uint64(len(receipts))))
	resp.Code = written(slices.ContainsFunc(receipts, func(r Receipt) bool { return r.Added })).Code
	return resp, nil
}

// add stores entries that have an ID and Data, as [Store.Append] does.
func (h *Objects) add(c *call, entries []Entry, format Format) (receipts []Receipt, err error) {
	ctx, allowance := c.Context(), c.rules.allowance(c.Peer)
	now, expires, err := h.clock.Stamp(ctx, h.Store, allowance.Retention)
	if err != nil {
		return nil, err
	}
	for i, e := range entries {
		entries[i] = Entry{Cursor: uint64(max(1, now.UnixMicro())), ID: e.ID, Data: e.Data, Format: format, Added: now, Expires: expires}
	}
	type kind struct {
		series    abe.SeriesID
		isReading bool
	}
	kindOf := func(e Entry) (k kind) {
		k.series, k.isReading = e.series()
		return k
	}
	for run := range runs(entries, kindOf) {
		var taken []Receipt
		if series, isReading := run[0].series(); isReading {
			taken, err = headerKeeper{store: h.Store, name: c.name, owner: c.owner, quota: allowance.Quota}.addReadings(ctx, series, run)
		} else {
			taken, err = h.Store.Append(ctx, c.name, c.owner, run, allowance.Quota)
		}
		if receipts = append(receipts, taken...); err != nil {
			break
		}
	}
	return receipts, err
}

// runs cuts items wherever their key changes.
func runs[T any, K comparable](items []T, key func(T) K) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for rest := items; len(rest) > 0; {
			first, n := key(rest[0]), 1
			for n < len(rest) && key(rest[n]) == first {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

func tooLarge(what string, limit int) *coap.Response {
	resp := coap.Errorf(coap.RequestEntityTooLarge, "%s has at most %d bytes", what, limit)
	resp.Options.SetUint(coap.Size1, uint32(limit))
	return resp
}
