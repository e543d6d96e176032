package coap

import (
	"cmp"
	"slices"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/internal/wire/coapmsg"
)

// An OptionID is the number of a CoAP option (RFC 7252, Section 12.2).
type OptionID = message.OptionID

// An Option is a number and a value.
type Option = message.Option

// Options that applications set and read. Those for the path, the query,
// block-wise transfer, Observe, Echo and Request-Tag are this package's job: it
// ignores them in a [Request] or a [Response], and shows them only to a [Trace].
const (
	IfMatch       OptionID = 1
	ETag          OptionID = 4
	IfNoneMatch   OptionID = 5
	LocationPath  OptionID = 8
	ContentFormat OptionID = 12
	MaxAge        OptionID = 14
	Accept        OptionID = 17
	LocationQuery OptionID = 20
	Size1         OptionID = 60
)

// Options are the options of a request or a response. All of them travel
// encrypted. The methods that change the list never write to its old array, so
// a copy of an Options value is unaffected by them.
type Options []Option

// Get returns the value of the first option with the given number.
func (o Options) Get(id OptionID) (value []byte, ok bool) { return coapmsg.Get(o, id) }

// Uint returns the first option with the given number as an unsigned integer.
func (o Options) Uint(id OptionID) (value uint32, ok bool) { return coapmsg.Uint(o, id) }

// Strings returns the value of each option with the given number, in order.
func (o Options) Strings(id OptionID) []string {
	var values []string
	for _, opt := range o {
		if opt.ID == id {
			values = append(values, string(opt.Value))
		}
	}
	return values
}

// Add appends a value for a repeatable option.
func (o *Options) Add(id OptionID, value []byte) { *o = coapmsg.Add(*o, id, value) }

// Set replaces all values of an option with one.
func (o *Options) Set(id OptionID, value []byte) { *o = coapmsg.Set(*o, id, value) }

// SetUint replaces all values of an option with one unsigned integer.
func (o *Options) SetUint(id OptionID, value uint32) { *o = coapmsg.SetUint(*o, id, value) }

// Del removes all values of an option.
func (o *Options) Del(id OptionID) { *o = coapmsg.Without(*o, id) }

// managed are the options that applications neither set nor see.
var managed = []OptionID{
	message.URIHost, message.Observe, message.URIPort, coapmsg.OSCORE, message.URIPath,
	message.URIQuery, coapmsg.EDHOC, message.Block2, message.Block1, message.Size2,
	message.ProxyURI, message.ProxyScheme, coapmsg.Echo, coapmsg.RequestTag, coapmsg.Window,
}

// visible returns the options that are an application's business.
func visible(opts []Option) Options {
	var kept Options
	for _, o := range opts {
		if !slices.Contains(managed, o.ID) {
			kept = append(kept, o)
		}
	}
	return kept
}

// wireOptions returns an application's options, with a path and a query, in the
// order of the wire.
func wireOptions(opts Options, path, query []string) message.Options {
	all := slices.Grow(message.Options(visible(opts)), len(path)+len(query))
	for _, segment := range path {
		all = append(all, Option{ID: message.URIPath, Value: []byte(segment)})
	}
	for _, arg := range query {
		all = append(all, Option{ID: message.URIQuery, Value: []byte(arg)})
	}
	slices.SortStableFunc(all, func(a, b Option) int { return cmp.Compare(a.ID, b.ID) })
	return all
}
