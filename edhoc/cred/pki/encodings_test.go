package pki

import (
	"crypto/elliptic"
	"crypto/sha256"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"os"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
)

func TestNoOtherEncodingOfACertificateEscapesDistrust(t *testing.T) {
	load := func(name string) []byte { // OpenSSL made these, with compressed points.
		block, _ := pem.Decode(must.Get(os.ReadFile("../keyfile/testdata/foreign/" + name)))
		return block.Bytes
	}
	issued, anchors := load("terse-device.crt"), must.Get(NewAnchors(load("terse-ca.crt")))
	var outer signedData
	var pair []*big.Int
	must.Succeed(t, unmarshal(issued, &outer))
	must.Succeed(t, unmarshal(outer.Signature.Bytes, &pair))

	twin, shifted := outer, outer
	twin.Signature = bitString(must.Get(asn1.Marshal([]*big.Int{pair[0], new(big.Int).Sub(elliptic.P256().Params().N, pair[1])})))
	doubled := new(big.Int).Lsh(new(big.Int).SetBytes(outer.Signature.Bytes), 1)
	shifted.Signature = asn1.BitString{Bytes: doubled.Bytes(), BitLength: outer.Signature.BitLength - 1}

	when := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	key := must.Get(anchors.Verify([][]byte{issued}, when)).Fingerprint()
	uncompressed := must.Get(MarshalPublicKey(must.Get(Parse(issued)).PublicKey()))
	if must.Get(ParsePublicKey(uncompressed)).Fingerprint() != key {
		t.Error("the key has another fingerprint when it is not compressed")
	}
	for name, der := range map[string][]byte{
		"as issued":        issued,
		"n - s":            must.Get(asn1.Marshal(twin)),
		"an unused bit":    must.Get(asn1.Marshal(shifted)),
		"a field appended": must.Get(asn1.Marshal([]any{outer.TBS, outer.Algorithm, twin.Signature, 0})),
	} {
		must.Get(anchors.Distrusting([]cred.Fingerprint{{1}}).Verify([][]byte{der}, when))
		for _, f := range []cred.Fingerprint{key, sha256.Sum256(issued)} {
			if _, err := anchors.Distrusting([]cred.Fingerprint{f}).Verify([][]byte{der}, when); err == nil {
				t.Errorf("%s: accepted, though %v is distrusted", name, f)
			}
		}
	}
}
