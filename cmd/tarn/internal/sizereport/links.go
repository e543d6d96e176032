package sizereport

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/tarn/tarn/cmd/tarn/internal/table"
	"github.com/tarn/tarn/interop/link"
	"github.com/tarn/tarn/interop/sizes"
)

// A Transfer is what some datagrams take on a link.
type Transfer struct {
	Link       string `json:"link,omitempty"`
	BlockSize  int    `json:"block_size"`
	Bytes      int64  `json:"udp_bytes"`
	Datagrams  int    `json:"datagrams"`
	RoundTrips int    `json:"round_trips"`
	Fits       bool   `json:"fits"`
	// These are absent without a link, and if a datagram does not fit.
	Frames  int     `json:"frames,omitempty"`
	Airtime float64 `json:"airtime_seconds,omitempty"`
	Elapsed float64 `json:"elapsed_seconds,omitempty"`
	Success float64 `json:"success,omitempty"`
	// RadioEnergy is the device's, if its currents are known.
	RadioEnergy float64 `json:"radio_energy_joules,omitempty"`
	Problem     string  `json:"problem,omitempty"`

	lossy bool // A table shows Success only then.
}

// A Carriage says how datagrams travel.
type Carriage struct {
	Links []link.Link
	// BlockSize is zero for the largest that fits.
	BlockSize int
	// Device is zero if no energy is wanted.
	Device link.Device
}

// linksOrNone has one nil if there is no link.
func (c Carriage) linksOrNone() (links []*link.Link) {
	for i := range c.Links {
		links = append(links, &c.Links[i])
	}
	if links == nil {
		return []*link.Link{nil}
	}
	return links
}

type runner func(blockSize int) ([]link.Datagram, error)

// remembered runs each block size once, however many links ask for it.
func remembered(run runner) runner {
	type outcome struct {
		sent []link.Datagram
		err  error
	}
	known := map[int]outcome{}
	return func(blockSize int) ([]link.Datagram, error) {
		o, ok := known[blockSize]
		if !ok {
			o.sent, o.err = run(blockSize)
			known[blockSize] = o
		}
		return o.sent, o.err
	}
}

// transfer puts what run sends on a link, if there is one.
func (c Carriage) transfer(l *link.Link, run runner) Transfer {
	const defaultBlockSize = 1024
	var trip sizes.Trip
	var err error
	if l != nil && c.BlockSize == 0 {
		trip, err = sizes.Fit(*l, run)
	} else {
		trip.BlockSize = cmp.Or(c.BlockSize, defaultBlockSize)
		trip.Datagrams, err = run(trip.BlockSize)
		if err == nil && l != nil {
			trip.Cost, err = l.Cost(trip.Datagrams)
		}
	}
	t := Transfer{
		BlockSize: trip.BlockSize, Datagrams: len(trip.Datagrams), RoundTrips: link.RoundTrips(trip.Datagrams), Fits: err == nil,
		Frames: trip.Frames, Airtime: trip.Airtime.Seconds(), Elapsed: trip.Elapsed.Seconds(), Success: trip.Success,
		RadioEnergy: c.Device.RadioEnergy(trip.Cost),
	}
	for _, d := range trip.Datagrams {
		t.Bytes += int64(d.Size)
	}
	if l != nil {
		t.Link, t.lossy = l.Name, l.Conditions().Loss > 0
	}
	if _, unfit := errors.AsType[*link.FitError](err); unfit {
		t.Problem = "cannot fit: " + err.Error()
	} else if err != nil {
		t.Problem = "does not run: " + err.Error()
	}
	return t
}

var transferHeader = []string{"block", "UDP bytes", "datagrams", "round trips", "frames", "on air", "elapsed", "success", "radio energy"}

func (t Transfer) cells() []table.Cell {
	airtime, elapsed, success, energy := t.linkCells()
	return []table.Cell{optional(t.BlockSize), optional(t.Bytes), optional(t.Datagrams), optional(t.RoundTrips), optional(t.Frames), airtime, elapsed, success, energy}
}

// linkCells leaves blank what the link and the device do not tell.
func (t Transfer) linkCells() (airtime, elapsed, success, energy table.Cell) {
	if t.Frames > 0 {
		airtime, elapsed = table.Seconds(t.Airtime), table.Seconds(t.Elapsed)
	}
	if t.Frames > 0 && (t.lossy || t.Link == "custom") {
		success = table.Percent(t.Success)
	}
	if t.RadioEnergy > 0 {
		energy = table.Quantity(t.RadioEnergy, "J")
	}
	return airtime, elapsed, success, energy
}

// A LinkCost is one row of LinkCosts.
type LinkCost struct {
	Handshake
	Transfer
	// Overhead is what CoAP, or smaller records, add to the handshake's Total.
	Overhead int64 `json:"overhead"`
}

// LinkCosts is the report of handshakes on links.
type LinkCosts []LinkCost

// OnLinks runs the selected handshakes, but for those that need TCP, over each link.
func (s Selection) OnLinks(over Carriage) (rows LinkCosts, _ error) {
	all, err := s.contenders()
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(c contender) bool { return strings.HasPrefix(c.Protocol, "TLS") })
	for i := range all {
		all[i].datagrams = remembered(all[i].datagrams)
	}
	for _, l := range over.Links {
		for _, c := range all {
			rows = append(rows, over.cost(&l, c))
		}
	}
	return rows, nil
}

func (c Carriage) cost(l *link.Link, of contender) LinkCost {
	t := c.transfer(l, of.datagrams)
	of.Fields = nil
	return LinkCost{of.Handshake, t, max(0, t.Bytes-int64(of.Total))}
}

// Table implements Report.
func (rows LinkCosts) Table() *table.Table {
	t := &table.Table{Header: slices.Concat([]string{"link", "profile", "credential", "handshake", "overhead"}, transferHeader, []string{"note"})}
	for _, r := range rows {
		t.Add(slices.Concat(
			[]table.Cell{table.Text(r.Link), table.Text(r.Profile), table.Text(r.Credential), table.Int(r.Total), optional(r.Overhead)},
			r.cells(), []table.Cell{notes(r.Note, r.Problem)})...)
	}
	return t
}

func notes(all ...string) table.Cell {
	return table.Text(strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), "; "))
}
