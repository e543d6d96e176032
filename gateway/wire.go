package gateway

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/internal/resource"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// Content-Formats, from the CoRE parameters registry.
const (
	formatLinks   = 40 // application/link-format: a listing
	formatOctets  = 42 // application/octet-stream: an object or an entry, unless its writer said otherwise
	formatCBOR    = 60 // application/cbor: a collection's cursors, or the answer to a batch
	formatEntries = 63 // application/cbor-seq: a page of entries
)

// Query arguments.
const (
	queryAfter  = "after"  // a cursor
	queryCheck  = "check"  // of the entry that had that cursor
	queryFeed   = "feed"   // asks for items with their facts
	queryBatch  = "batch"  // the body is many entries
	queryFormat = "format" // the Content-Format of each of those
)

// QueryWait is the query argument that makes a GET of a free name succeed, as
// KindAbsent, so that the name can be observed before anything is stored there.
const QueryWait = "wait"

// A Kind is what a response from under /objects holds.
type Kind int

// The kinds of response.
const (
	KindObject     Kind = iota // its body, or the data of one entry
	KindCollection             // its cursors, or a page; read it with a [Collection]
	KindListing                // links, as in RFC 6690
	KindAbsent                 // nothing; see [QueryWait]
)

// KindOf tells what a successful response to a GET under /objects holds.
func KindOf(resp *coap.Response) Kind {
	switch format, ok := resp.Options.Uint(coap.ContentFormat); {
	case !ok:
		return KindAbsent
	case format == formatCBOR || format == formatEntries:
		return KindCollection
	case format == formatLinks:
		return KindListing
	}
	return KindObject
}

// A page of entries ends once it has reached either bound. A shorter one has
// the newest entry, unless it ends in a null, as it does before a damaged entry.
const (
	pageEntries = 256
	pageBytes   = 64 << 10

	maxPageSize = pageBytes + MaxEntrySize + MaxNameSize + 512 // the last item, its facts, and the page's own
)

func pageIsFull(entries, size int) bool { return entries >= pageEntries || size >= pageBytes }

// NameOf returns the name that a request's path stands for, and whether the
// path lies under /objects at all. A name that is empty or ends in a slash
// stands for the listing of the names that start with it.
func NameOf(path []string) (name string, ok bool) {
	if len(path) == 0 || path[0] != resource.Objects {
		return "", false
	}
	return strings.Join(path[1:], "/"), true
}

func isListing(name string) bool { return name == "" || strings.HasSuffix(name, "/") }

// TargetOf returns the percent-encoded path of a name, for [coap.NewRequest] and
// the methods of a [coap.Client]. It is the reverse of [NameOf].
func TargetOf(name string) string {
	segments := strings.Split(name, "/")
	if len(segments) > maxSegments {
		segments = joinSegments(segments)
	}
	for i, s := range segments {
		segments[i] = url.PathEscape(s)
	}
	return "/" + resource.Objects + "/" + strings.Join(segments, "/")
}

// maxSegments leaves room for a request's other options among the 256 that OSCORE protects.
// A writer can give a name more, by putting slashes inside its Uri-Path options.
const maxSegments = 240

// joinSegments returns few segments that stand for the same name.
func joinSegments(segments []string) []string {
	joined := []string{segments[0]}
	for _, s := range segments[1:] {
		if last := &joined[len(joined)-1]; len(*last)+1+len(s) <= coapmsg.MaxSegment {
			*last += "/" + s
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// appendLink appends one item of a listing (RFC 6690).
func appendLink(b []byte, o Object) []byte {
	b = fmt.Appendf(b, "<%s>;sz=%d", TargetOf(o.Name), o.Size)
	if o.IsCollection() {
		b = fmt.Appendf(b, ";entries=%d", o.Count())
	}
	return b
}

func encodeCursors(o Object) []byte {
	return cbor.AppendUint(cbor.AppendUint(cbor.AppendArray(nil, 2), o.First), o.Last)
}

// decodeLast returns the last of the cursors that encodeCursors wrote, or 0 if
// they cannot be read.
func decodeLast(body io.Reader) uint64 {
	const maxCursorsSize = 19
	data, err := io.ReadAll(io.LimitReader(body, maxCursorsSize+1))
	r := cbor.NewReader(data)
	r.FixedArray(2)
	if _, last := r.Uint(), r.Uint(); err == nil && r.Close() == nil {
		return last
	}
	return 0
}

func appendEntry(page []byte, e Entry) []byte {
	page = cbor.AppendUint(cbor.AppendArray(page, 3), e.Cursor)
	return cbor.AppendBytes(cbor.AppendBytes(page, []byte(e.ID)), e.Data)
}

// decodePage returns entries whose cursors rise from above after, and whether there may be more.
func decodePage(page []byte, after uint64) (entries []Entry, more bool, _ error) {
	r := cbor.NewReader(page)
	for r.Peek() != cbor.End {
		if more = len(entries) > 0 && r.Null(); more {
			break
		}
		r.FixedArray(3)
		e := Entry{Cursor: r.Uint(), ID: string(r.Bytes()), Data: r.Bytes()}
		if e.Cursor <= after {
			r.Fail(errors.New("they are out of order"))
		}
		entries, after = append(entries, e), e.Cursor
	}
	if err := r.Close(); err != nil {
		return nil, false, fmt.Errorf("malformed entries: %w", err)
	}
	return entries, more || pageIsFull(len(entries), len(page)), nil
}
