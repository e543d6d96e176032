package sizes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// An Algorithm is a KEM or a signature scheme of which only the sizes are known.
// It is taken to be post-quantum.
type Algorithm struct {
	Name string
	// Standing says where it is in standardisation.
	Standing string
	// PublicKey and Ciphertext are set for a KEM, and Signature for a signature scheme.
	PublicKey, Ciphertext, Signature int
}

// The sizes of an Algorithm stay far from overflow, and admit Classic McEliece.
const minAlgorithmSize, maxAlgorithmSize = 16, 16 << 20

// Unshipped returns algorithms that Tarn's default build does not have, at NIST's
// level 1. The KEMs have the names and sizes of liboqs 0.15.
func Unshipped() []Algorithm {
	return []Algorithm{
		{Name: "NTRU-HPS-2048-509", Standing: "not chosen by NIST", PublicKey: 699, Ciphertext: 699},
		{Name: "BIKE-L1", Standing: "not chosen by NIST", PublicKey: 1541, Ciphertext: 1573},
		{Name: "HQC-128", Standing: "chosen by NIST, no standard yet", PublicKey: 2249, Ciphertext: 4433},
		{Name: "HAWK-512", Standing: "withdrawn", Signature: 555},
	}
}

// ParseKEM reads the sizes of a KEM, as [NAME=]KEY/CIPHERTEXT.
func ParseKEM(text string) (Algorithm, error) {
	a, numbers := cutName(text, "KEM")
	key, ciphertext, _ := strings.Cut(numbers, "/")
	a.PublicKey, a.Ciphertext = parseSize(key), parseSize(ciphertext)
	if a.PublicKey == 0 || a.Ciphertext == 0 {
		return Algorithm{}, fmt.Errorf("%q is not [NAME=]KEY/CIPHERTEXT, with sizes from %d to %d bytes", text, minAlgorithmSize, maxAlgorithmSize)
	}
	return a, nil
}

// ParseSignature reads the size of a signature, as [NAME=]SIZE.
func ParseSignature(text string) (Algorithm, error) {
	a, number := cutName(text, "signature")
	a.Signature = parseSize(number)
	if a.Signature == 0 {
		return Algorithm{}, fmt.Errorf("%q is not [NAME=]SIZE, with a size from %d to %d bytes", text, minAlgorithmSize, maxAlgorithmSize)
	}
	return a, nil
}

func cutName(text, kind string) (_ Algorithm, numbers string) {
	name, numbers, named := strings.Cut(text, "=")
	if !named {
		name, numbers = kind+"-"+strings.TrimSpace(text), text
	}
	return Algorithm{Name: strings.TrimSpace(name), Standing: "sizes as given"}, numbers
}

// parseSize returns zero for anything but a size.
func parseSize(text string) int {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < minAlgorithmSize || n > maxAlgorithmSize {
		return 0
	}
	return n
}

// Into returns a profile with the algorithm in place of its suite's own, and
// reports whether the method has any use for it. The result is for Compute and
// Datagrams alone: it sends bytes of the right length, and protects nothing.
func (a Algorithm) Into(p edhoc.Profile) (_ edhoc.Profile, used bool) {
	switch {
	case a.Signature > 0:
		p.Suite.Signature = blankSignature{Algorithm: a}
		used = Setup{Profile: p}.Signs()
	case a.PublicKey >= minAlgorithmSize && a.Ciphertext > 0:
		p.Suite.KEM = blankKEM{Algorithm: a}
		used = p.Validate() == nil
	}
	p.Suite.Name += "+" + a.Name
	return p, used
}

// blankID is a COSE number for private use that no real scheme here has.
const blankID = -1 << 20

var errBlank = errors.New("the algorithm is known by its sizes only")

// A blankKEM is its own keys. Every value that it makes is zeros, but for the mark
// that tells one key from another.
type blankKEM struct {
	Algorithm
	mark mark
}

type mark [minAlgorithmSize]byte

const blankSecretSize = 32

func (k blankKEM) Info() kem.Info {
	return kem.Info{Name: k.Name, ID: blankID, PostQuantum: true, PublicKeySize: k.PublicKey, CiphertextSize: k.Ciphertext}
}

func (k blankKEM) GenerateKey(rand io.Reader) (kem.PrivateKey, error) {
	_, err := io.ReadFull(rand, k.mark[:])
	return k, err
}

func (k blankKEM) Bytes() []byte { return append(k.mark[:], make([]byte, k.PublicKey-len(k.mark))...) }

func (k blankKEM) ParsePrivateKey([]byte) (kem.PrivateKey, error) { return nil, errBlank }
func (k blankKEM) ParsePublicKey([]byte) (kem.PublicKey, error)   { return k, nil }
func (k blankKEM) Public() kem.PublicKey                          { return k }
func (k blankKEM) Scheme() kem.Scheme                             { return k }
func (k blankKEM) Decapsulate([]byte) ([]byte, error)             { return make([]byte, blankSecretSize), nil }
func (k blankKEM) Encapsulate(io.Reader) (secret, ciphertext []byte, err error) {
	return make([]byte, blankSecretSize), make([]byte, k.Ciphertext), nil
}

// A blankSignature is to signatures what a blankKEM is to encapsulation.
type blankSignature struct {
	Algorithm
	mark mark
}

func (k blankSignature) Info() sig.Info {
	return sig.Info{Name: k.Name, ID: blankID - 1, PostQuantum: true, PublicKeySize: len(k.Bytes()), SignatureSize: k.Signature}
}

func (k blankSignature) GenerateKey(rand io.Reader) (sig.PrivateKey, error) {
	_, err := io.ReadFull(rand, k.mark[:])
	return k, err
}

func (k blankSignature) ParsePrivateKey([]byte) (sig.PrivateKey, error) { return nil, errBlank }
func (k blankSignature) ParsePublicKey([]byte) (sig.PublicKey, error)   { return k, nil }
func (k blankSignature) Public() sig.PublicKey                          { return k }
func (k blankSignature) Scheme() sig.Scheme                             { return k }
func (k blankSignature) Bytes() []byte                                  { return k.mark[:] }
func (k blankSignature) Sign([]byte) ([]byte, error)                    { return make([]byte, k.Signature), nil }
func (k blankSignature) Verify(_, signature []byte) bool {
	return bytes.Equal(signature, make([]byte, k.Signature))
}
