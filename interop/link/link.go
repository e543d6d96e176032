// Package link models what a sequence of datagrams costs on a constrained link:
// frames, time on air, the time that the whole exchange takes, and energy.
//
// The radio models are best cases: one hop, no contention, no link-layer security
// beyond what the link always has, and no loss or delay unless Link.Under adds
// them. docs/sizes.md gives each formula with its source.
package link

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Datagram is one UDP payload of an exchange.
type Datagram struct {
	Size int `json:"size"`
	// Up is set if the device sends it, and not if the device receives it.
	Up bool `json:"up"`
}

// RoundTrips counts how often the device sends and then waits for an answer.
func RoundTrips(exchange []Datagram) (n int) {
	for i := 1; i < len(exchange); i++ {
		if exchange[i-1].Up && !exchange[i].Up {
			n++
		}
	}
	return n
}

// A Link is a model. Get one from All, ByName or Custom.
type Link struct {
	Name        string
	Description string
	// MaxDatagram is the largest UDP payload that the link carries.
	MaxDatagram int
	// HasConnectionEvents says that Conditions.ConnectionInterval applies.
	HasConnectionEvents bool

	// frames returns the time on air of each frame of a datagram.
	frames func(Datagram) []time.Duration
	// schedule returns the time that an exchange takes if nothing is lost. It is nil
	// for a link that sends each frame as soon as it can.
	schedule func([]Datagram, Conditions) time.Duration
	// dutyFactor is the inverse of the device's duty cycle, if it has one.
	dutyFactor int
	// defaultTimers keeps CoAP's timeouts as they are, even if a round trip takes longer.
	defaultTimers bool
	conditions    Conditions
}

// A Cost is what an exchange takes.
type Cost struct {
	// Frames and Airtime count both directions, each frame once.
	Frames  int
	Airtime time.Duration
	// Elapsed adds the waits that the model knows: gaps between frames, connection
	// events, the duty cycle, delay and, on average, retransmission.
	Elapsed time.Duration
	// Success is the probability that the exchange completes.
	Success float64
	// Transmitting and Receiving are the device's time on air each way with, on
	// average, the frames that are sent again.
	Transmitting, Receiving time.Duration
}

// A FitError reports a datagram that a link cannot carry at all.
type FitError struct{ Size, Limit int }

func (e *FitError) Error() string {
	return fmt.Sprintf("a datagram has %d bytes, and the link takes %d", e.Size, e.Limit)
}

// Cost returns the cost of sending the datagrams in turn. The error is a
// *FitError for the largest, if that is too large.
func (l Link) Cost(exchange []Datagram) (Cost, error) {
	largest := 0
	for _, d := range exchange {
		largest = max(largest, d.Size)
	}
	if largest > l.MaxDatagram {
		return Cost{}, &FitError{largest, l.MaxDatagram}
	}
	c, flights := Cost{Success: 1}, l.flights(exchange)
	for i, f := range flights {
		c.Frames += f.frames
		c.Airtime += f.airtime
		switch {
		case f.up && i == len(flights)-1:
			c.Transmitting += f.airtime
			l.addLosses(&c, f, flight{})
		case f.up:
			c.Transmitting += f.airtime
			l.addLosses(&c, f, flights[i+1])
		default:
			c.Receiving += f.airtime
		}
	}
	if l.schedule != nil {
		c.Elapsed += l.schedule(exchange, l.conditions)
	} else {
		c.Elapsed += c.Airtime + time.Duration(len(flights))*l.conditions.Delay
	}
	return c, nil
}

// All returns the built-in links.
func All() []Link {
	return slices.Concat(
		[]Link{ieee802154(), ble("ble", 251), ble("ble-4.0", 27)},
		loraWAN(),
		[]Link{nbIoT("nb-iot", "good", 28_000, 170_000), nbIoT("nb-iot-edge", "bad", 370, 2500)},
	)
}

// ByName returns the built-in link of that name, in either case. The name
// "lorawan" stands for all of its data rates.
func ByName(name string) ([]Link, error) {
	wanted := strings.ToLower(strings.TrimSpace(name))
	var found []Link
	var names []string
	for _, l := range All() {
		if names = append(names, l.Name); l.Name == wanted || strings.HasPrefix(l.Name, wanted+"-dr") {
			found = append(found, l)
		}
	}
	if found == nil {
		return nil, fmt.Errorf("unknown link %q; there are %s", name, strings.Join(names, ", "))
	}
	return found, nil
}

// transmission returns the time that some bytes take at a rate in bits a second.
func transmission(bytes int, rate float64) time.Duration {
	return time.Duration(float64(8*bytes) * float64(time.Second) / rate)
}

// cut returns the sizes of the pieces, all full but the last, that n bytes make.
func cut(n, piece int) (sizes []int) {
	for ; n > piece; n -= piece {
		sizes = append(sizes, piece)
	}
	return append(sizes, n)
}
