package initiator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
)

var (
	// ErrEntrySize reports content that no entry can hold.
	ErrEntrySize = fmt.Errorf("over the limit of %d bytes for an entry", gateway.MaxEntrySize)
	// ErrUnconfirmed reports a post without an answer. Another under the same ID is safe.
	ErrUnconfirmed = errors.New("the entry may have been stored")
)

// A Payload is content on its way out.
type Payload struct {
	Content io.ReadSeeker
	// Name is for messages.
	Name string
	// Size is what is left to read, or negative for content that cannot be read again.
	Size int64
	// Sealer is nil to send the content as it is.
	Sealer *sealing.Sealer
	// Series seals each line of a [Source], in place of Sealer.
	Series *abe.Series
	// Format is what Send states as the Content-Format.
	Format gateway.Format
	// Progress, if set, is told how much Send has sent.
	Progress func(done, total int64)
}

// BoundName returns the name that a signature binds for the target of req. It is the
// same for every URL by which a gateway reaches one object, or one collection's entries.
func BoundName(req *coap.Request) string {
	name, onGateway := gateway.NameOf(req.Path)
	switch {
	case !onGateway:
		return req.Target()
	case slices.ContainsFunc(req.Query, func(arg string) bool { return strings.HasPrefix(arg, "id=") }):
		return gateway.TargetOf(name) + entrySuffix
	}
	return gateway.TargetOf(name)
}

// entrySuffix makes an entry's name differ from that of an object in the collection's
// place. Otherwise a gateway could serve the object as entries, and so repeat it.
const entrySuffix = "/"

func (c *Conn) objectName() string { return BoundName(c.get) }

func (c *Conn) entryName() string { return c.objectName() + entrySuffix }

// named returns p such that its signature, if it gets one, binds the name.
func (p Payload) named(name string) Payload {
	if p.Sealer != nil {
		sealer := *p.Sealer
		sealer.Name = name
		p.Sealer = &sealer
	}
	return p
}

// body returns what to send, and its size or 0 if that is unknown.
func (p Payload) body(content io.Reader) (io.Reader, int64, error) {
	if p.Sealer == nil {
		return content, max(p.Size, 0), nil
	}
	sealed, header, err := p.Sealer.Reader(content)
	if err != nil || p.Size < 0 {
		return sealed, 0, err
	}
	return sealed, header.ObjectSize(p.Size), nil
}

// readAll returns what to send, if an entry can hold it.
func (p Payload) readAll(content io.Reader) ([]byte, error) {
	body, _, err := p.body(content)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(body, gateway.MaxEntrySize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", p.Name, err)
	}
	if len(data) > gateway.MaxEntrySize {
		return nil, fmt.Errorf("%s is %w", p.Name, ErrEntrySize)
	}
	return data, nil
}

// Send makes one request to the target, which can start again if the content is a
// file. A response that is no success is an error.
func (c *Conn) Send(ctx context.Context, method coap.Code, p Payload) (_ *coap.Response, err error) {
	req, p := c.newRequest(ctx, method), p.named(c.objectName())
	if start, err := p.Content.Seek(0, io.SeekCurrent); err == nil && p.Size >= 0 {
		req.GetBody = func() (io.Reader, error) {
			if _, err := p.Content.Seek(start, io.SeekStart); err != nil {
				return nil, err
			}
			body, _, err := p.body(p.Content)
			return body, err
		}
	}
	req.Body, req.Size, err = p.body(p.Content)
	if err != nil {
		return nil, err
	}
	if p.Format.Stated {
		req.Options.SetUint(coap.ContentFormat, uint32(p.Format.Number))
	}
	req.Progress = p.Progress
	return c.do(req)
}

// PostEntry appends a source of one entry to a collection. It reports false if the entry was
// sealed or signed on its way and the ID is taken, which is how a repeat of it looks.
func PostEntry(ctx context.Context, to *gateway.Collection, s *Source, sealed bool) (posted bool, _ error) {
	var id string
	_, err := s.Post(ctx, func(ctx context.Context, parcels ...gateway.Parcel) (int, error) {
		id = parcels[0].ID
		return to.Deliver(ctx, parcels...)
	})
	switch {
	case errors.Is(err, coap.ErrUnreachable) || answered(err, coap.ServiceUnavailable):
		return false, fmt.Errorf("%w; %w", err, ErrUnconfirmed)
	case answered(err, coap.Conflict) && sealed:
		// Sealing again gives other bytes, so the gateway cannot see that this is a retry.
		if _, absent := to.Entry(ctx, id); absent == nil {
			return false, nil
		}
	}
	return err == nil, err
}
