package sizes

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/pion/dtls/v4"
	"github.com/pion/dtls/v4/pkg/crypto/ciphersuite"
	"github.com/pion/dtls/v4/pkg/crypto/elliptic"
	"github.com/pion/dtls/v4/pkg/protocol"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/internal/parties"
	"github.com/tarn/tarn/interop/link"
)

// Datagrams runs a DTLS handshake and returns what it sent. fragment is pion's
// MTU, the most bytes of a handshake message in one record; zero is its default.
func (b Baseline) Datagrams(fragment int) (sent []link.Datagram, err error) {
	if !b.datagram {
		return nil, errStream
	}
	sides, err := b.newDTLS(fragment)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, side := range sides {
		defer func() { err = errors.Join(err, side.Close()) }()
		if err := side.Start(ctx); err != nil {
			return nil, err
		}
	}
	done := 0
	for turn, idle := 0, 0; idle < len(sides); turn++ {
		flight, finished, err := drain(sides[turn%2])
		if err != nil {
			return nil, err
		}
		if idle++; finished {
			done++
		}
		for _, data := range flight {
			sent, idle = append(sent, link.Datagram{Size: len(data), Up: turn%2 == 0}), 0
			if err := sides[1-turn%2].HandleDatagram(data, nil); err != nil {
				return nil, err
			}
		}
	}
	if done < len(sides) {
		return nil, errors.New("the DTLS handshake did not finish")
	}
	return sent, nil
}

// drain returns what a side has to send, and whether it has just finished.
func drain(side *dtls.DetachedConn) (flight [][]byte, finished bool, err error) {
	for {
		switch event := side.NextEvent(); event.Kind {
		case dtls.DetachedNoEvent:
			return flight, finished, nil
		case dtls.DetachedWriteDatagrams:
			flight = append(flight, event.Datagrams...)
		case dtls.DetachedHandshakeDone:
			finished = true
		case dtls.DetachedClosed:
			return nil, false, errors.Join(errors.New("DTLS closed"), event.Err)
		}
	}
}

func (b Baseline) newDTLS(fragment int) (sides [2]*dtls.DetachedConn, err error) {
	id, err := identities()
	if err != nil {
		return sides, err
	}
	var client []dtls.ClientOption
	var server []dtls.ServerOption
	for _, option := range b.dtlsOptions(fragment) {
		client, server = append(client, option), append(server, option)
	}
	if b.group != 0 {
		client = append(client, dtls.WithCertificates(id.certificates[edhoc.Initiator]),
			dtls.WithRootCAs(id.roots), dtls.WithServerName(parties.Names[edhoc.Responder]))
		server = append(server, dtls.WithCertificates(id.certificates[edhoc.Responder]),
			dtls.WithClientCAs(id.roots), dtls.WithClientAuth(dtls.RequireAndVerifyClientCert))
	}
	peer := &net.UDPAddr{IP: net.IPv6loopback} // nothing is sent to it
	sides[edhoc.Initiator], err = dtls.DetachedClient(peer, client...)
	if err == nil {
		sides[edhoc.Responder], err = dtls.DetachedServer(peer, server...)
	}
	return sides, err
}

// dtlsOptions picks CoAP's mandatory suites for version 1.2 (RFC 7252, Section
// 9.1.3). For version 1.3 pion has no CCM.
func (b Baseline) dtlsOptions(fragment int) []dtls.Option {
	version, suite := protocol.Version1_2, ciphersuite.TLS_ECDHE_ECDSA_WITH_AES_128_CCM_8
	if b.version == "1.3" {
		version, suite = protocol.Version1_3, ciphersuite.TLS_AES_128_GCM_SHA256
	}
	options := []dtls.Option{
		dtls.WithMinVersion(version), dtls.WithMaxVersion(version),
		dtls.WithFlightInterval(patience), dtls.WithSignatureSchemes(tls.ECDSAWithP256AndSHA256),
	}
	if fragment != 0 {
		options = append(options, dtls.WithMTU(fragment))
	}
	if b.group != 0 {
		return append(options, dtls.WithCipherSuites(suite), dtls.WithEllipticCurves(elliptic.Curve(b.group)))
	}
	psk := dtls.PSK{Identity: []byte{1}, Key: make([]byte, 16)}
	return append(options, dtls.WithCipherSuites(ciphersuite.TLS_PSK_WITH_AES_128_CCM_8), dtls.WithPSK(
		func() ([]dtls.PSK, error) { return []dtls.PSK{psk}, nil },
		func([][]byte) (*dtls.PSK, error) { return &psk, nil }))
}
