package responder

import (
	"encoding/json"
	"errors"

	"github.com/tarn/tarn/gateway"
)

// An outcome is the answer to any admin request.
type outcome struct {
	Error       string                `json:",omitempty"`
	Omissions   []omission            `json:",omitempty"` // if Error is a gateway.IncompleteError
	Sessions    []Session             `json:",omitempty"`
	Peers       []Peer                `json:",omitempty"`
	Transferred []gateway.Transferred `json:",omitempty"`
	Ended       int                   `json:",omitempty"`
	Tally       gateway.Tally         `json:",omitzero"`
}

// An omission is a gateway.Omission for JSON, whose strings hold only Unicode.
type omission struct{ Name, Cause []byte }

func (o outcome) encode(err error) []byte {
	if err != nil {
		o.Error = err.Error()
	}
	if incomplete, ok := errors.AsType[*gateway.IncompleteError](err); ok {
		for _, m := range incomplete.Omissions {
			o.Omissions = append(o.Omissions, omission{[]byte(m.Name), []byte(m.Cause)})
		}
	}
	data, _ := json.Marshal(o) // it holds nothing that JSON cannot
	return data
}

// err returns the error that encode was given.
func (o outcome) err() error {
	switch {
	case o.Error == "":
		return nil
	case len(o.Omissions) == 0:
		return errors.New(o.Error)
	}
	incomplete := new(gateway.IncompleteError)
	for _, m := range o.Omissions {
		incomplete.Omissions = append(incomplete.Omissions, gateway.Omission{Name: string(m.Name), Cause: string(m.Cause)})
	}
	return incomplete
}
