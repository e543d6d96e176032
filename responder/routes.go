package responder

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/renewal"
)

// resources is the responder's own handler: of objects, or of an authority's keys.
type resources interface {
	coap.Handler
	coap.Linker
}

// routes gives the responder every path whose first segment is root, and the
// program's handler all others.
type routes struct {
	root    string
	own     resources
	program coap.Handler // may be nil
}

// newRoutes refuses a handler that lists a resource which no request would reach.
func newRoutes(root string, own resources, program coap.Handler) (routes, error) {
	r := routes{root, own, program}
	for _, link := range r.programLinks() {
		for _, taken := range []string{root, renewal.Root} {
			if strings.HasPrefix(link, "</"+taken+"/") || strings.HasPrefix(link, "</"+taken+">") {
				return r, fmt.Errorf("the handler's resource %s would never be reached, since the responder serves /%s itself", link, taken)
			}
		}
	}
	return r, nil
}

func (r routes) ServeCoAP(req *coap.Request) *coap.Response {
	if r.program == nil || len(req.Path) > 0 && req.Path[0] == r.root {
		return r.own.ServeCoAP(req)
	}
	return r.program.ServeCoAP(req)
}

func (r routes) Links() []string { return slices.Concat(r.own.Links(), r.programLinks()) }

func (r routes) programLinks() []string {
	if linker, ok := r.program.(coap.Linker); ok {
		return linker.Links()
	}
	return nil
}
