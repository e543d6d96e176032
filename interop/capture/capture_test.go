package capture

import (
	"bytes"
	"crypto"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/oscore"
)

// The scripts of cmd/tarn and the tests in interop give whole
// recordings to tshark. These are the cases that they do not reach.

func udp(address string) net.Addr { return net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)) }

func TestPacketsOfEitherFamily(t *testing.T) {
	for _, test := range []struct {
		local, remote net.Addr
		header        int
	}{
		{udp("[::1]:1"), udp("[fe80::1%eth0]:2"), 40},
		{udp("[::]:1"), udp("[::ffff:127.0.0.1]:2"), 20},
		{nil, &net.UnixAddr{Name: "socket"}, 20},
	} {
		var pcap bytes.Buffer
		New(Config{PCAP: &pcap}).Trace().Datagram(coap.Datagram{Local: test.local, Remote: test.remote, Data: []byte("odd")})
		packet := pcap.Bytes()[24+16:]
		if len(packet) != test.header+8+3 {
			t.Fatalf("%v: the packet is %x", test.remote, packet)
		}
		// The pseudo-header, the header and the data sum to all ones.
		sum := 17 + 8 + 3
		covered := slices.Concat(packet[map[int]int{20: 12, 40: 8}[test.header]:], []byte{0})
		for i := 0; i < len(covered); i += 2 {
			sum += int(be.Uint16(covered[i:]))
		}
		if sum%0xffff != 0 {
			t.Errorf("%v: the checksum of %x is wrong", test.remote, packet)
		}
	}
}

func TestKeysThatWiresharkCannotUseAreCommentedOut(t *testing.T) {
	var log strings.Builder
	hook := New(Config{UnsafeKeyLog: &log, Server: true}).Trace().UnsafeKeyLog
	for _, aead := range []oscore.Algorithm{oscore.AESCCM16_64_128, oscore.A256GCM} {
		hook(oscore.Config{SenderID: []byte{1}, RecipientID: []byte{2}, MasterSecret: []byte{3}, AEAD: aead, Hash: crypto.SHA256})
	}
	lines := strings.Split(strings.TrimPrefix(log.String(), keyLogHeader), "\n")
	if lines[0] != `"02","01","03","","","AES-CCM-16-64-128 (CCM*)"` || !strings.HasPrefix(lines[1], "# ") || !strings.Contains(lines[1], "A256GCM") {
		t.Error(&log)
	}
}

func TestGoldenKeyLog(t *testing.T) {
	var log bytes.Buffer
	hook := New(Config{UnsafeKeyLog: &log}).Trace().UnsafeKeyLog
	for _, aead := range []oscore.Algorithm{oscore.AESCCM16_64_128, oscore.A256GCM} {
		hook(oscore.Config{
			SenderID: []byte{1}, RecipientID: []byte{2}, MasterSecret: []byte{3}, MasterSalt: []byte{4}, IDContext: []byte{5},
			AEAD: aead, Hash: crypto.SHA256,
		})
	}
	if !bytes.Equal(log.Bytes(), must.Get(os.ReadFile("testdata/v1.keylog"))) {
		t.Errorf("version 1 has changed, to\n%s", &log)
	}
}

func TestPeersCannotForgeLines(t *testing.T) {
	var text strings.Builder
	trace := New(Config{Text: &text, Server: true}).Trace()
	trace.Datagram(coap.Datagram{Data: []byte("\x40\x01\x00\x00\xb3\x1b\n/")})
	trace.Datagram(coap.Datagram{Data: []byte("\xff")})
	trace.EDHOC(coap.EDHOCMessage{Data: []byte("\x01\x62\x1b\n")})
	trace.EDHOC(coap.EDHOCMessage{Number: 1, Data: []byte("\x05")})
	trace.EDHOC(coap.EDHOCMessage{Number: 3, Data: []byte("\x41\x00")})
	trace.Handshake(coap.HandshakeInfo{Err: errors.New("\x1b\nforged")})
	if got := text.String(); strings.Count(got, "\n") != 6 || strings.Contains(got, "\x1b") {
		t.Errorf("got %q", got)
	}
}

// A suite that is described by its parts has the number of xwing.
func TestASuiteIsNotNamedIfItsKeyDoesNotFit(t *testing.T) {
	for keySize, named := range map[int]bool{1216: true, 1184: false} {
		var text strings.Builder
		trace := New(Config{Text: &text}).Trace()
		const methodKEM, suite21, connID = 0x05, 0x34, 0x00
		trace.EDHOC(coap.EDHOCMessage{Number: 1, Data: append(cbor.AppendBytes([]byte{methodKEM, suite21}, make([]byte, keySize)), connID)})
		trace.EDHOC(coap.EDHOCMessage{Number: 2, Data: cbor.AppendBytes(nil, make([]byte, 2000))})
		got := text.String()
		if strings.Contains(got, "xwing") != named || strings.Contains(got, "ct_eph [1120]") != named || !strings.Contains(got, "C_I") {
			t.Errorf("a key of %d bytes gives\n%s", keySize, got)
		}
	}
}

type fullDisk struct{ writes int }

func (d *fullDisk) Write([]byte) (int, error) {
	d.writes++
	return 0, errors.ErrUnsupported
}

func TestAFailedWriterIsReportedAndLeftAlone(t *testing.T) {
	disk, text := new(fullDisk), new(strings.Builder)
	r := New(Config{PCAP: disk, Text: text})
	r.Trace().Datagram(coap.Datagram{Data: []byte{0x40, 0, 0, 0}})
	if !errors.Is(r.Err(), errors.ErrUnsupported) || disk.writes != 1 || text.Len() == 0 {
		t.Errorf("got %v after %d writes, and the text %q", r.Err(), disk.writes, text)
	}
}

func TestResumedSessionIsWarnedOfOnce(t *testing.T) {
	var warnings []error
	hook := New(Config{PCAP: io.Discard, UnsafeKeyLog: io.Discard, Warn: func(err error) { warnings = append(warnings, err) }}).Trace().UnsafeKeyLog
	for _, idContext := range [][]byte{nil, {1}, {2}} {
		if hook(oscore.Config{IDContext: idContext}); (len(warnings) == 1) != (idContext != nil) {
			t.Errorf("after the ID Context %x the warnings are %v", idContext, warnings)
		}
	}
}
