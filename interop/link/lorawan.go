package link

import (
	"fmt"
	"time"
)

const (
	loraWANOverhead = 13  // MHDR, FHDR without options, FPort and MIC
	dutyFactor      = 100 // a duty cycle of 1%
	receiveDelay    = time.Second

	fskRate     = 50_000
	fskOverhead = 5 + 3 + 1 + 2 // preamble, sync word, length and CRC
)

// A dataRate is one of EU868. Its spreading factor is zero for FSK.
type dataRate struct{ spreading, kilohertz, maxPayload int }

// eu868 has the payload sizes that hold whether or not there is a repeater.
var eu868 = []dataRate{
	{12, 125, 51}, {11, 125, 51}, {10, 125, 51}, {9, 125, 115},
	{8, 125, 222}, {7, 125, 222}, {7, 250, 222}, {0, 0, 222},
}

// loraWAN puts each datagram in one frame, with no IP or UDP header: the best
// that SCHC can do without fragmenting.
func loraWAN() (links []Link) {
	for i, dr := range eu868 {
		modulation := fmt.Sprintf("SF%d at %d kHz", dr.spreading, dr.kilohertz)
		if dr.spreading == 0 {
			modulation = "FSK at 50 kbit/s"
		}
		links = append(links, Link{
			Name:        fmt.Sprint("lorawan-dr", i),
			Description: "LoRaWAN EU868, " + modulation + ", with a duty cycle of 1%",
			MaxDatagram: dr.maxPayload,
			frames:      func(d Datagram) []time.Duration { return []time.Duration{dr.airtime(d)} },
			schedule:    dr.elapsed,
			dutyFactor:  dutyFactor,
		})
	}
	return links
}

// airtime follows Semtech's AN1200.13, for an explicit header, a coding rate of
// 4/5 and a preamble of 8 symbols. Only an uplink has a CRC.
func (dr dataRate) airtime(d Datagram) time.Duration {
	size := loraWANOverhead + d.Size
	if dr.spreading == 0 {
		return transmission(fskOverhead+size, fskRate)
	}
	symbol := time.Millisecond << dr.spreading / time.Duration(dr.kilohertz)
	bits, perBlock := 8*size-4*dr.spreading+28, 4*dr.spreading
	if d.Up {
		bits += 16
	}
	if dr.spreading >= 11 { // low data rate optimisation
		perBlock -= 8
	}
	const preambleQuarters = 4*8 + 17
	payloadSymbols := 8 + 5*((bits+perBlock-1)/perBlock)
	return symbol * time.Duration(preambleQuarters+4*payloadSymbols) / 4
}

// elapsed has the device keep the duty cycle frame by frame, and each answer
// come in its first receive window, which is put off if the server is too far
// away for it. The gateway's own duty cycle is left out.
func (dr dataRate) elapsed(exchange []Datagram, c Conditions) time.Duration {
	var now, mayTransmit time.Duration
	for _, d := range exchange {
		if d.Up {
			now = max(now, mayTransmit)
			mayTransmit = now + dutyFactor*dr.airtime(d)
		} else {
			now += max(receiveDelay, 2*c.Delay)
		}
		now += dr.airtime(d)
	}
	return now
}
