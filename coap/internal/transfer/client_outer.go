package transfer

import (
	"fmt"
	"slices"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// An Outer transfer moves a request and its response that are both held in
// memory, since each can be verified only when it is whole.
type Outer struct {
	upload   Upload
	download *Download // nil unless the response has begun, and is in blocks
	limit    int
	response message.Message
}

// NewOuter returns the transfer of req, whose response may have up to limit bytes.
//
// A protected request was cut to size before it was protected. It goes in outer
// blocks only if it still does not fit, or a proxy asks (RFC 8613, Section 4.1.3.4.2).
func NewOuter(req message.Message, limit int) *Outer {
	u := NewUpload(message.Message{Code: req.Code, Options: req.Options}, fromBytes(req.Payload))
	u.outer, u.protected = true, coapmsg.IsProtected(req)
	return &Outer{upload: *u, limit: limit}
}

// Notification returns the transfer of a further response to o's request. Give
// its first block to Accept.
func (o *Outer) Notification() *Outer {
	u := o.upload
	u.block = block{}
	return &Outer{upload: u, limit: o.limit}
}

// Next returns the message to send. It stays the same until Accept.
func (o *Outer) Next(fit Fit) (message.Message, error) {
	if o.download != nil {
		return o.download.Next(fit)
	}
	if o.upload.protected {
		fit.BlockSize = coapmsg.MaxBlockSize
	}
	return o.upload.Next(fit)
}

// Accept takes the response to that message, and reports whether the whole
// response has come.
func (o *Outer) Accept(resp message.Message) (done bool, err error) {
	if o.download == nil {
		if done, err := o.upload.Accept(resp); !done {
			return false, err
		}
		err = o.begin(resp) // A 4.08 is a response like any other here.
	} else if _, err = o.download.Accept(resp); err == nil {
		o.response.Payload = append(o.response.Payload, o.download.Data()...)
	}
	if err != nil {
		return false, err
	}
	if len(o.response.Payload) > o.limit {
		return false, fmt.Errorf("the response is over the limit of %d bytes", o.limit)
	}
	return o.download == nil || !o.download.More(), nil
}

// begin takes the first message of the response, which for most is also the last.
func (o *Outer) begin(first message.Message) (err error) {
	o.response = first
	o.response.Options, o.response.Payload = Strip(first.Options), slices.Clip(first.Payload)
	if coapmsg.Has(first.Options, message.Block2) {
		o.download, err = o.upload.Download(first)
	}
	return err
}

// Response returns the whole response, without the options of its transfer.
func (o *Outer) Response() message.Message { return o.response }
