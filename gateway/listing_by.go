package gateway

import (
	"fmt"
	"strings"

	"github.com/tarn/tarn/gateway/internal/resource"
)

// linker returns what makes the link of a name in c's listing, or nothing for a name that
// is left out.
//
// With arguments "by", the listing has only the plain objects of those writers, so that
// other peers cannot fill it. Each link then tells who wrote the object and when, and has its
// ETag, by which a reader can tell that what it fetches next is still that object.
func (c *call) linker() func(Object) []byte {
	writers := map[string]bool{}
	for _, argument := range c.Query {
		if key, writer, _ := strings.Cut(argument, "="); key == resource.QueryBy {
			writers[writer] = true
		}
	}
	return func(o Object) []byte {
		if len(writers) == 0 {
			return appendLink(nil, o)
		}
		writer := o.WriterOf(0)
		own := writer == c.owner && writers[resource.Self]
		if o.IsCollection() || !own && !writers[writer.String()] {
			return nil
		}
		link := fmt.Appendf(appendLink(nil, o), ";by=%v;etag=%x;time=%d;seq=%d", writer, o.Version[:], o.Modified.UnixMilli(), o.Mark.Sequence)
		if own {
			link = append(link, ";"+resource.Self...)
		}
		return link
	}
}
