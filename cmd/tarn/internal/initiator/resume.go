package initiator

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/download"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
)

// A resumption is the GET of a target that may be a large object on its way to a file.
//
// Only a gateway's objects qualify. Each version of one has 8 random bytes for its ETag,
// where another server's may be a counter that starts again.
type resumption struct {
	*receiver
	path string // of the file, or empty if the download cannot be kept
	perm fs.FileMode
	part *download.Part // nil until there is something to keep
}

func (r *receiver) newResumption() (_ *resumption, err error) {
	s := &resumption{receiver: r}
	if r.conn.Collection() != nil && !r.hasCursor() && !r.Out.IsStream() {
		s.path, s.perm, err = r.Out.Destination()
	}
	return s, err
}

// get requests the target from where an earlier run stopped, or else from its start. If
// the resumption then has a part, the response's body is the rest of that.
func (r *resumption) get(ctx context.Context) (*coap.Response, error) {
	if r.path != "" && download.Exists(r.path) {
		r.open()
	}
	if r.part != nil && r.part.Size() > 0 {
		resp, err := r.request(ctx, r.part.Size())
		switch {
		case err == nil && r.part.IsOf(r.identify(resp)):
			r.conn.remarkf("going on after %d of %d bytes", r.part.Size(), r.part.Total())
			return resp, nil
		case err == nil, errors.Is(err, coap.ErrChanged), answered(err, coap.NotFound):
			r.conn.remarkf("what an earlier run fetched is not of the object that is there now; starting again")
			r.part.Discard()
		default:
			return nil, err
		}
	}
	resp, err := r.request(ctx, 0)
	if err != nil || !r.isWorthKeeping(resp) {
		r.close()
		return resp, err
	}
	if r.part == nil {
		r.open()
	}
	if r.part != nil {
		err = r.part.Begin(r.identify(resp), resp.Size)
	}
	return resp, err
}

func (r *resumption) request(ctx context.Context, offset int64) (*coap.Response, error) {
	req := r.conn.newRequest(ctx, coap.GET)
	req.Progress, req.Offset = r.Progress, offset
	return r.conn.do(req)
}

func (r *resumption) isWorthKeeping(resp *coap.Response) bool {
	etag, _ := resp.Options.Get(coap.ETag)
	return r.path != "" && gateway.KindOf(resp) == gateway.KindObject && len(etag) == len(gateway.Version{}) && resp.Size > download.ChunkSize
}

// identify includes the peer, or one gateway could put the start on another's object. It
// leaves out the size, which a gateway of the first release gives with the first block only.
func (r *resumption) identify(resp *coap.Response) download.Identity {
	etag, _ := resp.Options.Get(coap.ETag)
	return sha256.Sum256(fmt.Appendf(nil, "%x %s %s", etag, r.conn.objectName(), resp.Peer.ID))
}

// open does without a part if it must, as when another process has it.
func (r *resumption) open() {
	var err error
	r.part, err = download.Open(r.path, r.perm)
	if err != nil {
		r.conn.remarkf("warning: if this download stops, it will have to start again: %v", err)
		r.path = ""
	}
}

func (r *resumption) close() {
	if r.part != nil {
		r.part.Close()
		r.part = nil
	}
}

// finish writes the output from the part and the rest of the object. The part gets the bytes
// as the gateway sends them, and an Opener reads them all from the first, so nothing that is
// kept has been opened and nothing is opened unchecked.
func (r *resumption) finish(resp *coap.Response) (err error) {
	resumed := r.part.Size() > 0
	body := &sizedBody{body: resp.Body, left: r.part.Total() - r.part.Size()}
	if r.Opener != nil {
		whole := io.MultiReader(r.part.Kept(), io.TeeReader(body, r.part))
		err = r.Out.Replace(func(w io.Writer) error { return r.copyObject(w, whole) })
	} else if _, err = io.Copy(r.part, body); err == nil {
		err = r.part.MoveTo(r.path)
	}
	switch {
	case body.failure != nil && !errors.Is(body.failure, coap.ErrChanged) && r.part.Size() > download.ChunkSize:
		return fmt.Errorf("%w; what has come is kept, and another run goes on from there", err)
	case resumed && errors.Is(err, abe.ErrAccess): // a mistaken key is no reason to fetch it all again
		return err
	}
	r.part.Discard()
	return err
}

// A sizedBody fails unless it has the size that was announced, and remembers its failure.
type sizedBody struct {
	body    io.Reader
	left    int64
	failure error
}

func (b *sizedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	b.left -= int64(n)
	if b.left < 0 || b.left > 0 && errors.Is(err, io.EOF) {
		n, err = 0, fmt.Errorf("%w: its size is not the one announced", coap.ErrChanged)
	}
	if !errors.Is(err, io.EOF) {
		b.failure = err
	}
	return n, err
}
