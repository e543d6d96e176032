package gateway

import (
	"fmt"
	"slices"

	"github.com/tarn/tarn/coap"
)

// leftBehind describes the rules that single out the old credential of a handover and not the new.
func (r *ruleIndex) leftBehind(h Handover) []string {
	return slices.Concat(r.grantOf.leftBehind("access rule", h), r.allowanceOf.leftBehind("quota", h))
}

func (x *peerIndex) leftBehind(kind string, h Handover) (warnings []string) {
	from, to := &coap.Peer{ID: h.From.String(), Name: h.FromName}, &coap.Peer{ID: h.To.String(), Name: h.ToName}
	old := []pattern{{peerID, from.ID}}
	if h.FromName != "" && h.ToName != "" {
		old = append(old, pattern{wholeName, h.FromName})
	}
	included, excluded := x.included.covering(includedAs(to)...), x.excluded.covering(excludedAs(to)...)
	for _, p := range old {
		for _, rule := range x.included.rules[p] {
			if !slices.Contains(included, rule) {
				warnings = append(warnings, fmt.Sprintf("%s %d names the old credential as %q, and not the new one, id:%v", kind, rule+1, x.lists[rule].written[p], h.To))
			}
		}
		for _, rule := range x.excluded.rules[p.folded()] {
			if slices.Contains(included, rule) && !slices.Contains(excluded, rule) {
				warnings = append(warnings, fmt.Sprintf("%s %d leaves out the old credential, and takes in the new one, id:%v", kind, rule+1, h.To))
			}
		}
	}
	return warnings
}
