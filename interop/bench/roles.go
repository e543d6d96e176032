package bench

import (
	"context"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/internal/parties"
	"github.com/tarn/tarn/interop/sizes"
)

// TimeRoles returns the seconds that each side computes in one handshake, indexed by
// edhoc.Role. Under cred.X5Chain that includes validating the peer's certificate to a
// CA. The scale is as for Group.Run.
func TimeRoles(ctx context.Context, s sizes.Setup, scale float64) (seconds [2]Figure, err error) {
	r := &runner{ctx: ctx, scale: scale, group: s.Profile.String()}
	err = r.do(func(r *runner) {
		pair := must(parties.New(s.Profile, s.Kinds(), max(s.KidSize, 1)))
		var endpoints [2]*edhoc.Endpoint
		for role := range endpoints {
			endpoints[role] = must(pair.ValidatingEndpoint(edhoc.Role(role), s.Message4))
		}
		timeHandshake(endpoints) // to fill caches and tables
		for range r.turns(300 * time.Millisecond) {
			var spent [2]time.Duration
			count := 0.0
			timeFor(r.turnLength(), func() {
				each := timeHandshake(endpoints)
				spent[0], spent[1], count = spent[0]+each[0], spent[1]+each[1], count+1
			})
			for role := range seconds {
				seconds[role] = seconds[role].and(sampled(spent[role].Seconds() / count))
			}
		}
	})
	return seconds, err
}

func timeHandshake(endpoints [2]*edhoc.Endpoint) (spent [2]time.Duration) {
	last := time.Now()
	charge := func(role edhoc.Role) {
		now := time.Now()
		spent[role], last = spent[role]+now.Sub(last), now
	}
	var sides [2]*edhoc.Handshake
	sides[edhoc.Responder] = endpoints[edhoc.Responder].Respond(nil)
	charge(edhoc.Responder)
	sides[edhoc.Initiator] = endpoints[edhoc.Initiator].Initiate(edhoc.ConnID(0))
	var message []byte
	for role := edhoc.Initiator; ; role = 1 - role {
		message = must(sides[role].Next(message))
		charge(role)
		if message == nil {
			return spent
		}
	}
}
