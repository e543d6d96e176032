package link

import (
	"errors"
	"math"
	"time"
)

// A Device is what the device's end of a link draws, in volts and amperes.
type Device struct {
	Voltage float64
	// Transmit and Receive are drawn while a frame is on air, Compute while the
	// processor works, and Idle for the rest of an exchange.
	Transmit, Receive, Compute, Idle float64
}

// Validate reports a figure that no device has.
func (d Device) Validate() error {
	for _, v := range []float64{d.Voltage, d.Transmit, d.Receive, d.Compute, d.Idle} {
		if math.IsNaN(v) || v < 0 || v > 1000 {
			return errors.New("a voltage must be from 0 to 1000 V, and a current from 0 to 1000 A")
		}
	}
	if d.Voltage == 0 || d.Transmit == 0 || d.Receive == 0 {
		return errors.New("energy needs a voltage, and the currents of transmitting and of receiving, all above zero")
	}
	return nil
}

// RadioEnergy returns the joules that an exchange takes, computing aside.
func (d Device) RadioEnergy(c Cost) float64 {
	idle := max(0, c.Elapsed-c.Transmitting-c.Receiving)
	return d.Voltage * (d.Transmit*c.Transmitting.Seconds() + d.Receive*c.Receiving.Seconds() + d.Idle*idle.Seconds())
}

// ComputeEnergy returns the joules that the processor takes to work for a time.
func (d Device) ComputeEnergy(working time.Duration) float64 {
	return d.Voltage * d.Compute * working.Seconds()
}
