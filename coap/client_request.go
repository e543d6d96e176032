package coap

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/coap/internal/mark"
	"github.com/tarn/tarn/coap/internal/route"
	"github.com/tarn/tarn/coap/internal/transfer"
	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// maxHead bounds the target and options of a request, which every block repeats.
const maxHead = 4 << 10

// headOf returns the message that req is without its body.
func headOf(req *Request) (message.Message, error) {
	head := message.Message{Code: codes.Code(req.Method), Options: wireOptions(req.Options, req.Path, req.Query)}
	if req.Method == 0 || req.Method.class() != 0 {
		return head, fmt.Errorf("coap: %v is not a method", req.Method)
	}
	if req.Offset < 0 || req.Offset > 0 && req.Method != GET {
		return head, fmt.Errorf("coap: a %v cannot have the offset %d", req.Method, req.Offset)
	}
	for _, o := range head.Options {
		if (o.ID == message.URIPath || o.ID == message.URIQuery) && len(o.Value) > coapmsg.MaxSegment {
			return head, fmt.Errorf("coap: a part of the target is longer than %d bytes", coapmsg.MaxSegment)
		}
	}
	if size := coapmsg.Size(head); size > maxHead {
		return head, fmt.Errorf("coap: the target and options take %d bytes, over the limit of %d", size, maxHead)
	}
	return head, nil
}

func (c *client) newOperation(req *Request, head message.Message) (*operation, *transfer.Upload) {
	upload := transfer.NewUpload(head, transfer.NewSource(req.Body, req.Size))
	// Each upload has a tag of its own, so that a block held back from one
	// cannot be slipped into another (RFC 9175, Section 3.5.1).
	upload.NewTag, upload.Progress, upload.Reopen = route.NewToken, req.Progress, req.GetBody
	upload.From = req.Offset
	return &operation{
		client: c, ctx: req.Context(), req: req, avoidsUnavailable: len(c.upstreams) > 1,
		idempotent: req.Idempotent || req.Method != POST && req.Method != PATCH && req.Method <= IPATCH,
	}, upload
}

func (c *client) do(req *Request) (*Response, error) {
	head, err := headOf(req)
	if err != nil {
		return nil, err
	}
	// Transfers that are under way together may be alike in all else
	// (RFC 9175, Section 3.4). A lone one saves the bytes, unless it starts in the
	// middle, where the server would go on with one that was abandoned.
	finished := func() {}
	if req.Offset == 0 && c.untagged.CompareAndSwap(false, true) {
		finished = sync.OnceFunc(func() { c.untagged.Store(false) })
	} else {
		head.Options = coapmsg.Set(head.Options, coapmsg.RequestTag, route.NewToken())
	}
	op, upload := c.newOperation(req, head)
	first, err := op.send(upload)
	if err != nil {
		finished()
		return nil, err
	}
	if req.Offset > 0 && first.Code == codes.BadOption { // That is for a block beyond the end.
		return nil, op.explain(ErrChanged)
	}
	return op.response(upload, first, finished), nil
}

// send runs an upload, and returns the first message of the response.
func (op *operation) send(upload *transfer.Upload) (message.Message, error) {
	defer op.closeWindow()
	// If no other server could take the request, the 5.03 is its response.
	if err := op.run(upload); err != nil && !errors.Is(err, errUnavailable) {
		return message.Message{}, op.explain(err)
	}
	return upload.Response(), nil
}

// response returns the response that starts with first. finished is called when no
// more of it will be asked for.
func (op *operation) response(upload *transfer.Upload, first message.Message, finished func()) *Response {
	// The rest is fetched by an operation of its own, since an observation goes on
	// with this one. Any session with any of the servers can go on with a GET, if an
	// ETag shows whether it is the same representation.
	rest := &operation{
		client: op.client, ctx: op.ctx, req: op.req, idempotent: true, upstream: op.upstream, session: op.session,
		pinned: op.req.Method != GET || !coapmsg.Has(first.Options, message.ETag), notified: op.token != nil,
	}
	body := &responseBody{op: rest, finished: finished}
	var err error
	body.download, err = upload.Download(first)
	body.take(err)
	return &Response{
		Code: Code(first.Code), Options: visible(first.Options),
		Body: body, Size: body.download.Size, Peer: peerOf(op.session.Session),
	}
}

// A responseBody asks for each block when it is needed.
type responseBody struct {
	op       *operation
	download *transfer.Download
	finished func()

	unread []byte
	err    error // what follows unread; nil if there are more blocks
}

func (b *responseBody) Read(p []byte) (int, error) {
	for len(b.unread) == 0 {
		if b.err != nil {
			return 0, b.err
		}
		b.take(b.op.run(b.download))
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

// take notes the outcome of asking for a block.
func (b *responseBody) take(err error) {
	if interrupted, ok := errors.AsType[*transfer.InterruptedError](err); ok {
		m := interrupted.Response
		if err = Bytes(Code(m.Code), m.Payload).Err(); err == nil || m.Code == codes.BadOption {
			err = ErrChanged // 4.02 is for a block beyond the end.
		}
	}
	if err != nil {
		b.err = b.op.explain(err)
		if b.op.notified && !errors.Is(err, ErrChanged) && b.op.client.worthWaiting(b.err) {
			b.err = mark.As(b.err, ErrUnreachable) // The observation goes on, and so should its reader.
		}
	} else {
		b.unread = b.download.Data()
		if b.download.More() {
			return
		}
		b.err = io.EOF
	}
	b.op.closeWindow()
	b.finished()
}

// failed reports whether the body has broken off.
func (b *responseBody) failed() bool { return b.err != nil && b.err != io.EOF } //nolint:errorlint // Only the bare value is the end.
