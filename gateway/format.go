package gateway

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/tarn/tarn/coap"
)

// formatOf returns the Content-Format of a request's body. An option that is too long
// is ignored (RFC 7252, Section 5.4.3).
func formatOf(r *coap.Request) Format {
	number, stated := r.Options.Uint(coap.ContentFormat)
	if !stated || number > math.MaxUint16 {
		return Format{}
	}
	return Format{Number: uint16(number), Stated: true}
}

// state puts f in a post. A batch has it in the query, since its body is not of that format.
func (f Format) state(r *coap.Request) {
	switch {
	case !f.Stated:
	case slices.Contains(r.Query, queryBatch):
		r.Query = append(r.Query, fmt.Sprintf("%s=%d", queryFormat, f.Number))
	default:
		r.Options.SetUint(coap.ContentFormat, uint32(f.Number))
	}
}

// postedFormat reverses state. It reports false for a batch with any other argument,
// and for a format in the query of a single entry.
func postedFormat(r *coap.Request) (_ Format, ok bool) {
	text, stated := r.QueryValue(queryFormat)
	if _, isBatch := r.QueryValue(queryBatch); !isBatch {
		return formatOf(r), !stated
	}
	if !stated {
		return Format{}, slices.Equal(r.Query, []string{queryBatch})
	}
	number, err := strconv.ParseUint(text, 10, 16)
	return Format{Number: uint16(number), Stated: true}, err == nil && len(r.Query) == 2 && slices.Contains(r.Query, queryBatch)
}

// served returns the Content-Format of the response to a GET of data in format f. Readers
// tell a collection or a listing by its format, so data in one of those is served as
// plain bytes, unless the request's Accept asks for it.
func (f Format) served(r *coap.Request) uint32 {
	own := uint32(f.Number)
	accept, asked := r.Options.Uint(coap.Accept)
	switch {
	case !f.Stated, asked && accept == formatOctets:
		return formatOctets
	case !asked && (own == formatLinks || own == formatCBOR || own == formatEntries):
		return formatOctets
	}
	return own
}
