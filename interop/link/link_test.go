package link

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const µs = time.Microsecond

func cost(t *testing.T, name string, exchange ...Datagram) Cost {
	t.Helper()
	links, err := ByName(name)
	if err != nil {
		t.Fatal(err)
	}
	c, err := links[0].Cost(exchange)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// The two packets of test_sixlowpan_udp_with_fragmentation in smoltcp, one that
// it receives and one that it sends. They differ in how far their headers compress.
func TestFragmentsAreThoseOfSmoltcp(t *testing.T) {
	for headers, want := range map[int][]int{12: {127, 80}, 25: {124, 96}} {
		if got := lowpanFrames(140, headers); !slices.Equal(got, want) {
			t.Errorf("with %d bytes of headers: got frames of %v, want %v", headers, got, want)
		}
	}
}

// Freescale's "ZigBee Technology Overview", slide 16: 133 bytes take 4.256 ms.
func TestFullIEEE802154Frame(t *testing.T) {
	if c := cost(t, "802.15.4", Datagram{95, true}); c.Frames != 1 || c.Airtime != 4256*µs {
		t.Errorf("got %+v", c)
	}
	if c := cost(t, "802.15.4", Datagram{96, true}); c.Frames != 2 {
		t.Errorf("one byte more: got %+v", c)
	}
}

func TestFragmentsHoldThePayload(t *testing.T) {
	for payload := 96; payload <= maxIPv6Datagram; payload++ {
		frames, held := lowpanFrames(payload, compressedHeaders), 1-compressedHeaders
		for i, size := range frames {
			if held += size - macOverhead - laterFragmentHeader; size > maxFrame || i < len(frames)-1 && held%8 != 0 {
				t.Fatalf("%d bytes: frame %d of %v is too long or ends off an offset", payload, i, frames)
			}
		}
		if held != payload {
			t.Fatalf("%d bytes: the frames %v hold %d", payload, frames, held)
		}
	}
}

// Memfault's "A Practical Guide to BLE Throughput": a full packet of 27 bytes is
// 328 µs on air and 708 with its acknowledgement, and one of 251 takes 2500.
func TestBLEPackets(t *testing.T) {
	const headers = l2capOverhead + compressedHeaders
	if c := cost(t, "ble-4.0", Datagram{7*27 - headers, true}); c != (Cost{7, 7 * 328 * µs, 4956 * µs, 1, 7 * 328 * µs, 0}) {
		t.Errorf("seven short packets: got %+v", c)
	}
	if c := cost(t, "ble", Datagram{251 - headers, true}); c.Frames != 1 || c.Elapsed != 2500*µs {
		t.Errorf("one long packet: got %+v", c)
	}
}

// The airtime spreadsheet for The Things Network that docs/sizes.md links: an
// uplink of 24 bytes at each spreading factor, and the time between two of them.
func TestLoRaAirtimeAndDutyCycle(t *testing.T) {
	up := Datagram{24, true}
	for name, want := range map[string]struct{ airtime, period time.Duration }{
		"lorawan-dr0": {1974272 * µs, 197427 * time.Millisecond},
		"lorawan-dr1": {1069056 * µs, 106906 * time.Millisecond},
		"lorawan-dr2": {493568 * µs, 49357 * time.Millisecond},
		"lorawan-dr3": {267264 * µs, 26726 * time.Millisecond},
		"lorawan-dr4": {143872 * µs, 14387 * time.Millisecond},
		"lorawan-dr5": {82176 * µs, 8218 * time.Millisecond},
		"lorawan-dr6": {82176 * µs / 2, 4109 * time.Millisecond}, // not in it: twice the bandwidth of DR5
	} {
		c := cost(t, name, up, up)
		if period := (c.Elapsed - want.airtime).Round(time.Millisecond); c.Airtime != 2*want.airtime || period != want.period {
			t.Errorf("%s: got %v on air every %v, want %+v", name, c.Airtime/2, period, want)
		}
	}
}

// No published example was found for these: they are worked from the formulas.
func TestLoRaWANDownlinkAndFSK(t *testing.T) {
	// Without a CRC, 37 bytes at SF7 take 8 + 5*ceil(296/28) = 63 symbols of 1.024 ms.
	if c := cost(t, "lorawan-dr5", Datagram{24, true}, Datagram{24, false}); c.Elapsed != (82176+12544+64512)*µs+time.Second {
		t.Errorf("a request and its answer: got %+v", c)
	}
	if c := cost(t, "lorawan-dr7", Datagram{26, true}); c.Airtime != 8*time.Millisecond {
		t.Errorf("400 bits of FSK: got %+v", c)
	}
}

// Techplayon's "NB IOT Peak Data Rate Calculation": a downlink block of 680 bits
// takes 4 ms. The uplink has no published example at the model's rate.
func TestNBIoTBlocks(t *testing.T) {
	if c := cost(t, "nb-iot", Datagram{680/8 - ipv6UDPHeaders, false}); c.Frames != 1 || c.Airtime != 4*time.Millisecond {
		t.Errorf("downlink: got %+v", c)
	}
	if c := cost(t, "nb-iot", Datagram{350 - ipv6UDPHeaders, true}); c.Frames != 3 || c.Airtime.Round(µs) != 100*time.Millisecond {
		t.Errorf("uplink: got %+v", c)
	}
}

// iotclass.org, "6LoWPAN Fragmentation and Reassembly": at a loss of 5%, twelve
// frames all arrive 54% of the time.
func TestDelivery(t *testing.T) {
	if got := delivery(0.05, 12); math.Abs(got-0.54) > 0.005 {
		t.Errorf("got %v", got)
	}
}

func TestLossAgreesWithASimulation(t *testing.T) {
	p := Parameters{MTU: 100, Overhead: 25, Rate: 1000, Delay: 300 * time.Millisecond, Loss: 0.25}
	l, err := Custom(p)
	if err != nil {
		t.Fatal(err)
	}
	got, err := l.Cost([]Datagram{{100, true}, {100, false}, {100, false}, {100, true}, {100, false}})
	if err != nil {
		t.Fatal(err)
	}

	const runs = 200_000
	random := rand.New(rand.NewPCG(1, 2))
	round := func(frames int) (waited float64, ok bool) {
		timeout := 2 + random.Float64()
		for range 5 {
			ok = true
			for range frames {
				ok = ok && random.Float64() >= p.Loss
			}
			if ok {
				break
			}
			waited, timeout = waited+timeout, 2*timeout
		}
		return waited, ok
	}
	var done, seconds float64
	for range runs {
		first, ok1 := round(3)
		if second, ok2 := round(2); ok1 && ok2 {
			done, seconds = done+1, seconds+first+second+5+4*0.3
		}
	}
	if math.Abs(got.Success-done/runs) > 0.005 || math.Abs(got.Elapsed.Seconds()-seconds/done) > 0.1 {
		t.Errorf("got %+v; the simulation succeeds %v of the time, in %v s", got, done/runs, seconds/done)
	}
}

func TestWhatCannotFitIsNamed(t *testing.T) {
	for _, l := range All() {
		if _, err := l.Cost([]Datagram{{l.MaxDatagram, true}}); err != nil {
			t.Errorf("%s: %v", l.Name, err)
		}
		_, err := l.Cost([]Datagram{{1, true}, {l.MaxDatagram + 1, false}})
		if e, ok := errors.AsType[*FitError](err); !ok || *e != (FitError{l.MaxDatagram + 1, l.MaxDatagram}) {
			t.Errorf("%s: got %v", l.Name, err)
		}
	}
}

func TestNonsenseIsRefused(t *testing.T) {
	for _, p := range []Parameters{
		{Rate: 1}, {MTU: 1}, {MTU: 1, Rate: math.NaN()}, {MTU: 1, Rate: math.Inf(1)}, {MTU: 1, Rate: 1, Overhead: -1},
		{MTU: 1, Rate: 1, Delay: -1}, {MTU: 1, Rate: 1, Loss: 1}, {MTU: 1, Rate: 1, Loss: math.NaN()},
	} {
		if _, err := Custom(p); err == nil {
			t.Errorf("%+v was accepted", p)
		}
	}
	if _, err := ByName("lora"); err == nil {
		t.Error("an unknown name was accepted")
	}
	if rates, _ := ByName(" LoRaWAN"); len(rates) != 8 {
		t.Errorf("lorawan stands for %d links", len(rates))
	}
}
