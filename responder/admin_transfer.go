package responder

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/tarn/tarn/gateway"
)

// Transfer gives the names of old credentials to new ones, as [gateway.Objects.Transfer]
// does. It asks the responder if that is running, and otherwise opens the store itself.
// The warnings are about the responder's rules, or else those of c.
func (c Config) Transfer(ctx context.Context, handovers []gateway.Handover) (results []gateway.Transferred, err error) {
	if err := c.Storage.validate(); err != nil {
		return nil, err
	}
	if c.mayAskResponder() {
		body, err := json.Marshal(handovers)
		if err != nil {
			return nil, err
		}
		if o, err := Admin(c.State).call(ctx, "/transfer", bytes.NewReader(body), nil); !errors.Is(err, ErrNotRunning) {
			return o.Transferred, err
		}
	}
	var objects gateway.Objects
	if err := objects.SetRules(c.rules()); err != nil {
		return nil, err
	}
	_, err = c.with(ctx, mustExist, func(store gateway.Store) (_ gateway.Tally, err error) {
		objects.Store = store
		results, err = objects.Transfer(ctx, handovers)
		return gateway.Tally{}, err
	})
	return results, err
}

func (r *Responder) transfer(req *http.Request) (o outcome, err error) {
	if r.objects == nil {
		return o, errNoObjects
	}
	var handovers []gateway.Handover
	if err := json.NewDecoder(req.Body).Decode(&handovers); err != nil {
		return o, err
	}
	o.Transferred, err = r.objects.Transfer(req.Context(), handovers)
	for i, result := range o.Transferred {
		if result.Names > 0 {
			r.log.Info("names transferred", "from", handovers[i].From.String(), "to", handovers[i].To.String(), "names", result.Names)
		}
	}
	return o, err
}
