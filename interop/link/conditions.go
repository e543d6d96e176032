package link

import (
	"errors"
	"math"
	"time"
)

// Conditions are what a deployment adds to the best case of a link.
type Conditions struct {
	// Delay is one way, between the link's far end and the server.
	Delay time.Duration
	// Loss is the probability that a frame is lost for good, whatever the link layer
	// repeats. Losses are independent, and are repaired by CoAP's retransmission.
	Loss float64
	// ConnectionInterval is that of Bluetooth LE, and zero for a radio that is always
	// ready. Links without HasConnectionEvents ignore it.
	ConnectionInterval time.Duration
}

const minConnectionInterval, maxConnectionInterval = 7500 * time.Microsecond, 4 * time.Second

// Under returns the link under some conditions, in place of those that it had.
func (l Link) Under(c Conditions) (Link, error) {
	switch {
	case c.Delay < 0 || c.Delay > time.Hour:
		return Link{}, errors.New("a link's delay must be from zero to one hour")
	case !(c.Loss >= 0 && c.Loss < 1):
		return Link{}, errors.New("a link's loss must be at least 0 and below 1, as 0.05 is for 5%")
	case c.ConnectionInterval != 0 && (c.ConnectionInterval < minConnectionInterval || c.ConnectionInterval > maxConnectionInterval):
		return Link{}, errors.New("a connection interval must be from 7.5 ms to 4 s")
	}
	l.conditions = c
	return l, nil
}

// Conditions returns what Under was given.
func (l Link) Conditions() Conditions { return l.conditions }

// A flight is the datagrams that one side sends before the other answers.
type flight struct {
	up      bool
	frames  int
	airtime time.Duration
}

func (l Link) flights(exchange []Datagram) (all []flight) {
	for i, d := range exchange {
		if i == 0 || d.Up != exchange[i-1].Up {
			all = append(all, flight{up: d.Up})
		}
		f := &all[len(all)-1]
		for _, airtime := range l.frames(d) {
			f.frames++
			f.airtime += airtime
		}
	}
	return all
}

// CoAP's default timers (RFC 7252, Section 4.8).
const (
	meanFirstTimeout = 2500 * time.Millisecond // drawn from 2 to 3 seconds
	maxRetransmit    = 4
)

// addLosses adds the mean cost of the tries that fail before a request and its answer
// both get through. A try that loses any frame is repeated whole.
func (l Link) addLosses(c *Cost, request, answer flight) {
	arrives := delivery(l.conditions.Loss, request.frames)
	q := arrives * delivery(l.conditions.Loss, answer.frames)
	if q == 1 {
		return
	}
	var least time.Duration
	if !l.defaultTimers {
		// A timer must outlast the round trip, and a device must keep its duty cycle.
		least = max(request.airtime+answer.airtime+2*l.conditions.Delay, time.Duration(l.dutyFactor)*request.airtime)
	}
	success, failures, wait := retransmission(q, least)
	answered := (arrives - q) / (1 - q) // the share of failed tries in which it was the answer that was lost
	c.Success *= success
	c.Elapsed += wait
	c.Transmitting += time.Duration(failures * float64(request.airtime))
	c.Receiving += time.Duration(failures * answered * float64(answer.airtime))
}

// delivery is the probability that all of some frames arrive.
func delivery(loss float64, frames int) float64 { return math.Pow(1-loss, float64(frames)) }

// retransmission returns the probability that a round trip succeeds before CoAP gives up
// and, if it does, the mean number of tries that failed and the mean time that they took.
// One try succeeds with q, and no timeout is shorter than least.
func retransmission(q float64, least time.Duration) (success, failures float64, wait time.Duration) {
	var waited time.Duration
	var totalWait float64
	for failed := range maxRetransmit + 1 {
		chance := q * math.Pow(1-q, float64(failed))
		success += chance
		failures += chance * float64(failed)
		totalWait += chance * float64(waited)
		waited += max(meanFirstTimeout<<failed, least)
	}
	if success == 0 {
		return 0, 0, 0
	}
	return success, failures / success, time.Duration(totalWait / success)
}
