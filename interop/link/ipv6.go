package link

import (
	"fmt"
	"time"
)

// The links that carry IPv6.

const (
	ipv6UDPHeaders = 40 + 8
	// maxIPv6Datagram fills the MTU of 1280 bytes that these links give IPv6.
	maxIPv6Datagram = 1280 - ipv6UDPHeaders
	// compressedHeaders is IPHC with link-local addresses elided, and a UDP header
	// with both ports and its checksum (RFC 6282, Sections 3 and 4.3.3).
	compressedHeaders = 2 + 7
)

// IEEE 802.15.4 at 2.4 GHz.
const (
	maxFrame       = 127
	macOverhead    = 23 // two extended addresses, one PAN ID and the checksum
	phyOverhead    = 6
	ieee802154Rate = 250_000

	firstFragmentHeader = 4 // RFC 4944, Section 5.3
	laterFragmentHeader = 5
)

func ieee802154() Link {
	return Link{
		Name:        "802.15.4",
		Description: "IEEE 802.15.4 at 250 kbit/s, with 6LoWPAN",
		MaxDatagram: maxIPv6Datagram,
		frames: func(d Datagram) (airtimes []time.Duration) {
			for _, size := range lowpanFrames(d.Size, compressedHeaders) {
				airtimes = append(airtimes, transmission(phyOverhead+size, ieee802154Rate))
			}
			return airtimes
		},
	}
}

// lowpanFrames returns the sizes of the MAC frames for a UDP payload. Offsets
// count in eights of the uncompressed packet, whose headers take a whole number
// of them, so each fragment but the last holds a multiple of 8 bytes of payload.
func lowpanFrames(payload, headers int) []int {
	const room = maxFrame - macOverhead
	if headers+payload <= room {
		return []int{macOverhead + headers + payload}
	}
	first := (room - firstFragmentHeader - headers) &^ 7
	frames := []int{macOverhead + firstFragmentHeader + headers + first}
	for payload -= first; payload > 0; {
		n := payload
		if n > room-laterFragmentHeader {
			n = (room - laterFragmentHeader) &^ 7
		}
		frames, payload = append(frames, macOverhead+laterFragmentHeader+n), payload-n
	}
	return frames
}

// Bluetooth Low Energy on its 1 Mbit/s PHY.
const (
	bleRate       = 1_000_000
	bleOverhead   = 14    // preamble, access address, header, MIC and CRC
	l2capOverhead = 4 + 2 // the basic header (RFC 7668, Section 2.4), and the length of the SDU
	// bleTurnaround is the peer's empty packet, between two inter-frame spaces.
	bleTurnaround = (150 + 80 + 150) * time.Microsecond
)

func ble(name string, packet int) Link {
	l := Link{
		Name:                name,
		Description:         fmt.Sprintf("IPv6 over Bluetooth LE at 1 Mbit/s, with %d bytes in a packet", packet),
		MaxDatagram:         maxIPv6Datagram,
		HasConnectionEvents: true,
		frames: func(d Datagram) (airtimes []time.Duration) {
			for _, size := range cut(l2capOverhead+compressedHeaders+d.Size, packet) {
				airtimes = append(airtimes, transmission(bleOverhead+size, bleRate))
			}
			return airtimes
		},
	}
	l.schedule = func(exchange []Datagram, c Conditions) time.Duration { return bleElapsed(l.flights(exchange), c) }
	return l
}

// bleElapsed starts each flight at the first connection event after it is ready, and
// lets an event last for as long as there are packets. On average the first is half an
// interval away.
func bleElapsed(flights []flight, c Conditions) time.Duration {
	var now time.Duration // since the first event
	for _, f := range flights {
		if !f.up {
			now += c.Delay
		}
		if c.ConnectionInterval > 0 {
			now = (now + c.ConnectionInterval - 1).Truncate(c.ConnectionInterval)
		}
		now += f.airtime + time.Duration(f.frames)*bleTurnaround
		if f.up {
			now += c.Delay
		}
	}
	return c.ConnectionInterval/2 + now
}

// The largest transport blocks of NB-IoT in Release 13.
const (
	nbUplinkBlock   = 1000 / 8
	nbDownlinkBlock = 680 / 8
)

func nbIoT(name, coverage string, up, down float64) Link {
	return Link{
		Name:        name,
		Description: fmt.Sprintf("NB-IoT in %s coverage: %g kbit/s up and %g down, with IPv6 uncompressed", coverage, up/1000, down/1000),
		MaxDatagram: maxIPv6Datagram,
		frames: func(d Datagram) (airtimes []time.Duration) {
			block, rate := nbDownlinkBlock, down
			if d.Up {
				block, rate = nbUplinkBlock, up
			}
			for _, size := range cut(ipv6UDPHeaders+d.Size, block) {
				airtimes = append(airtimes, transmission(size, rate))
			}
			return airtimes
		},
	}
}
