package link

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Parameters describe a link of one's own.
type Parameters struct {
	// MTU is the largest UDP payload. Each datagram is one frame.
	MTU int
	// Overhead is the bytes that the lower layers add to each frame.
	Overhead int
	// Rate is in bits a second, each way.
	Rate float64
	// Delay is one way.
	Delay time.Duration
	// Loss is the probability that a frame is lost.
	Loss float64
}

// Custom returns the model of a link on which losses are independent, and are
// repaired on CoAP's default timers.
func Custom(p Parameters) (Link, error) {
	const maxUDP = 1<<16 - 1
	switch {
	case p.MTU < 1 || p.MTU > maxUDP || p.Overhead < 0 || p.Overhead > maxUDP:
		return Link{}, fmt.Errorf("a link's MTU must be from 1 to %d bytes, and its overhead from 0 to that", maxUDP)
	case !(p.Rate >= 1) || math.IsInf(p.Rate, 0):
		return Link{}, errors.New("a link's rate must be at least 1 bit a second")
	}
	return Link{
		Name:          "custom",
		Description:   fmt.Sprintf("an MTU of %d bytes, %.0f bit/s, a delay of %v and a loss of %.4g%%", p.MTU, p.Rate, p.Delay, 100*p.Loss),
		MaxDatagram:   p.MTU,
		defaultTimers: true,
		frames:        func(d Datagram) []time.Duration { return []time.Duration{transmission(p.Overhead+d.Size, p.Rate)} },
	}.Under(Conditions{Delay: p.Delay, Loss: p.Loss})
}
