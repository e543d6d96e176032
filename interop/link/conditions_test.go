package link

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/must"
)

func costUnder(name string, c Conditions, exchange ...Datagram) Cost {
	return must.Get(must.Get(must.Get(ByName(name))[0].Under(c)).Cost(exchange))
}

var twoRoundTrips = []Datagram{{20, true}, {20, false}, {20, true}, {20, false}}

func TestDelayOnNamedLinks(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		link        string
		delay, adds time.Duration
	}{
		{"802.15.4", 100 * ms, 400 * ms}, {"ble", 100 * ms, 400 * ms}, {"nb-iot", 100 * ms, 400 * ms},
		{"lorawan-dr5", 400 * ms, 0},          // It passes before the receive window opens.
		{"lorawan-dr5", 1000 * ms, 1000 * ms}, // The first passes while the device keeps its duty cycle.
	} {
		got := costUnder(c.link, Conditions{Delay: c.delay}, twoRoundTrips...).Elapsed - costUnder(c.link, Conditions{}, twoRoundTrips...).Elapsed
		if got != c.adds {
			t.Errorf("%s: a delay of %v adds %v, want %v", c.link, c.delay, got, c.adds)
		}
	}
}

func TestEachFlightWaitsForAConnectionEvent(t *testing.T) {
	const interval = 50 * time.Millisecond
	flight := costUnder("ble", Conditions{}, twoRoundTrips[0]).Elapsed
	// Each request's delay and its answer's add up: 60 ms misses one more event.
	for delay, events := range map[time.Duration]int{0: 3, 20 * time.Millisecond: 3, 30 * time.Millisecond: 5} {
		got := costUnder("ble", Conditions{ConnectionInterval: interval, Delay: delay}, twoRoundTrips...).Elapsed
		if want := interval/2 + time.Duration(events)*interval + flight; got != want {
			t.Errorf("with a delay of %v it takes %v, want %v", delay, got, want)
		}
	}
	_, err := All()[0].Under(Conditions{ConnectionInterval: time.Millisecond})
	must.Fail(t, err, "7.5 ms")
}

func TestLossOfFragmentsAgreesWithASimulation(t *testing.T) {
	const loss, runs = 0.1, 20_000
	request, answer := Datagram{400, true}, Datagram{200, false}
	up, down := costUnder("802.15.4", Conditions{}, request), costUnder("802.15.4", Conditions{}, answer)
	random := rand.New(rand.NewPCG(1, 2))
	arrives := func(c Cost) bool {
		for range c.Frames {
			if random.Float64() < loss {
				return false
			}
		}
		return true
	}
	var finished, requests, answers float64
	for range runs {
		for tries, answered := 1.0, 0.0; tries <= 5; tries++ {
			if !arrives(up) {
				continue
			}
			answered++
			if arrives(down) {
				finished, requests, answers = finished+1, requests+tries, answers+answered
				break
			}
		}
	}
	c := costUnder("802.15.4", Conditions{Loss: loss}, request, answer)
	for what, ratio := range map[string]float64{
		"success":      c.Success / (finished / runs),
		"transmitting": c.Transmitting.Seconds() / (requests / finished * up.Airtime.Seconds()),
		"receiving":    c.Receiving.Seconds() / (answers / finished * down.Airtime.Seconds()),
	} {
		if math.Abs(ratio-1) > 0.02 {
			t.Errorf("%s is %.3f times the simulation's", what, ratio)
		}
	}
}

func TestARetransmissionKeepsTheDutyCycle(t *testing.T) {
	best, lossy := costUnder("lorawan-dr0", Conditions{}, twoRoundTrips[:2]...), costUnder("lorawan-dr0", Conditions{Loss: 0.2}, twoRoundTrips[:2]...)
	if ratio := float64(lossy.Elapsed-best.Elapsed) / float64(lossy.Transmitting-best.Transmitting); math.Abs(ratio-100) > 0.01 {
		t.Errorf("the waits are %.2f times the repeated frames", ratio)
	}
}

func TestEnergy(t *testing.T) {
	d := Device{Voltage: 3, Transmit: 0.010, Receive: 0.005, Compute: 0.002, Idle: 0.001}
	must.Succeed(t, d.Validate())
	radio := d.RadioEnergy(Cost{Transmitting: time.Second, Receiving: 4 * time.Second, Elapsed: 12 * time.Second})
	if math.Abs(radio-3*(0.010+0.020+0.007)) > 1e-12 || math.Abs(d.ComputeEnergy(5*time.Second)-0.030) > 1e-12 {
		t.Errorf("%v J and %v J", radio, d.ComputeEnergy(5*time.Second))
	}
	must.Fail(t, Device{Voltage: 3, Transmit: 1}.Validate(), "receiving")
	d.Idle = math.NaN()
	must.Fail(t, d.Validate(), "from 0")
}
