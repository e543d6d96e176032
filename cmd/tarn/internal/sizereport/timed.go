package sizereport

import (
	"context"
	"slices"
	"time"

	"github.com/tarn/tarn/cmd/tarn/internal/table"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/bench"
	"github.com/tarn/tarn/interop/link"
)

// A TimedCost is one row of TimedCosts.
type TimedCost struct {
	LinkCost
	// Initiator and Responder are the time that each computes, on this machine.
	Initiator bench.Figure `json:"initiator_seconds"`
	Responder bench.Figure `json:"responder_seconds"`
	// Energy adds the initiator's computing to RadioEnergy. It needs the processor's current.
	Energy *bench.Figure `json:"energy_joules,omitempty"`
}

// TimedCosts is the report of "tarn bench matrix".
type TimedCosts []TimedCost

// A Timing says how to time handshakes.
type Timing struct {
	// Scale is as for bench.Group.Run.
	Scale float64
	// Slowdown is how many times as long the device computes as this machine does.
	Slowdown float64
	// Starting is told of each handshake before it is timed.
	Starting func(Handshake)
}

// Timed runs and times the selected Setups, and puts each on the links, if there are any.
func (s Selection) Timed(ctx context.Context, over Carriage, timing Timing) (rows TimedCosts, _ error) {
	all, err := s.measured()
	if err != nil {
		return nil, err
	}
	for _, c := range all {
		timing.Starting(c.Handshake)
		seconds, err := bench.TimeRoles(ctx, c.setup, timing.Scale)
		if err != nil {
			return nil, err
		}
		c.datagrams = remembered(c.datagrams)
		for _, l := range over.linksOrNone() {
			row := TimedCost{LinkCost: over.cost(l, c), Initiator: seconds[edhoc.Initiator], Responder: seconds[edhoc.Responder]}
			if row.RadioEnergy > 0 && over.Device.Compute > 0 {
				row.Energy = new(timing.energy(over.Device, row))
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func (t Timing) energy(device link.Device, row TimedCost) bench.Figure {
	return row.Initiator.Map(func(seconds float64) float64 {
		return row.RadioEnergy + device.ComputeEnergy(time.Duration(seconds*t.Slowdown*float64(time.Second)))
	})
}

// Table implements Report.
func (rows TimedCosts) Table() *table.Table {
	t := &table.Table{Header: slices.Concat(
		[]string{"profile", "key exchange", "authentication", "credential", "handshake", "round trips"},
		spreadHeader("initiator"), spreadHeader("responder"),
		[]string{"samples", "link", "UDP bytes", "elapsed", "success", "radio energy"}, spreadHeader("energy"), []string{"note"})}
	for _, r := range rows {
		_, elapsed, success, radio := r.linkCells()
		t.Add(slices.Concat(
			[]table.Cell{table.Text(r.Profile), table.Text(r.KeyExchange), table.Text(r.Authentication), table.Text(r.Credential), table.Int(r.Total), optional(r.RoundTrips)},
			spreadCells(&r.Initiator, "s"), spreadCells(&r.Responder, "s"),
			[]table.Cell{table.Int(r.Initiator.Spread().Samples), table.Text(r.Link), optional(r.Bytes), elapsed, success, radio},
			spreadCells(r.Energy, "J"), []table.Cell{notes(r.Note, r.Problem)})...)
	}
	return t
}

func spreadHeader(name string) []string { return []string{name, name + " low", name + " high"} }

func spreadCells(f *bench.Figure, unit string) []table.Cell {
	if f == nil {
		return make([]table.Cell, 3)
	}
	s := f.Spread()
	return []table.Cell{table.Quantity(f.Median(), unit), table.Quantity(s.Low, unit), table.Quantity(s.High, unit)}
}
