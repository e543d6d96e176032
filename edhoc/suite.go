package edhoc

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/crypto/small"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// A Suite is a cipher suite (RFC 9528, Section 3.6). It is plain data: copy one
// and change its ID to renumber it, or fill one in, by field name, to define your
// own. Give that to Config.Profiles: ParseSuite and ProfileOf know only built-in schemes.
type Suite struct {
	// Name is what key files and people call the suite, whatever its number.
	Name string
	// ID is its number on the wire. Those from -24 to -21 are for private use.
	ID int64
	// AEAD and Hash are COSE numbers: any AES-CCM, AES-GCM or ChaCha20-Poly1305
	// algorithm, and SHA-256 (-16), SHA-384 (-43), SHA-512 (-44) or SHAKE256 (-45).
	AEAD, Hash int
	// MACLength is at least 8 bytes.
	MACLength int
	KEM       kem.Scheme
	// Signature may be nil in a suite for methods that do not sign.
	Signature sig.Scheme
	// AppAEAD and AppHash are the COSE numbers of the algorithms for OSCORE.
	AppAEAD, AppHash int
}

// COSE numbers of the algorithms in the suites below.
const (
	algA128GCM  = 1
	algA256GCM  = 3
	algCCM64    = 10 // AES-CCM-16-64-128
	algChaCha   = 24
	algCCM128   = 30 // AES-CCM-16-128-128
	algSHA256   = -16
	algSHA384   = -43
	algSHA512   = -44
	algSHAKE256 = -45

	algP256      = 1
	algP384      = 2
	algX25519    = 4
	algX448      = 5
	algMLKEM512  = -65537
	algMLKEM1024 = -65539
	algXWing     = -65540

	algES256     = -7
	algEd25519   = -19
	algES384     = -35
	algMLDSA44   = -48
	algMLDSA65   = -49
	algMLDSA87   = -50
	algEd448     = -53
	algFalcon512 = -65541
)

// A suiteEntry is a built-in suite with numbers in place of its schemes, so that
// the table links none of them.
type suiteEntry struct {
	name                  string
	id                    int64
	aead, hash, macLength int
	kem, signature        int
	appAEAD, appHash      int
}

var suiteTable = []suiteEntry{
	{"0", 0, algCCM64, algSHA256, 8, algX25519, algEd25519, algCCM64, algSHA256},
	{"1", 1, algCCM128, algSHA256, 16, algX25519, algEd25519, algCCM64, algSHA256},
	{"2", 2, algCCM64, algSHA256, 8, algP256, algES256, algCCM64, algSHA256},
	{"3", 3, algCCM128, algSHA256, 16, algP256, algES256, algCCM64, algSHA256},
	{"4", 4, algChaCha, algSHA256, 16, algX25519, algEd25519, algChaCha, algSHA256},
	{"5", 5, algChaCha, algSHA256, 16, algP256, algES256, algChaCha, algSHA256},
	{"6", 6, algA128GCM, algSHA256, 16, algX25519, algES256, algA128GCM, algSHA256},
	{"24", 24, algA256GCM, algSHA384, 16, algP384, algES384, algA256GCM, algSHA384},
	{"25", 25, algChaCha, algSHAKE256, 16, algX448, algEd448, algChaCha, algSHAKE256},

	{"mlkem512", -24, algCCM128, algSHAKE256, 16, algMLKEM512, algMLDSA44, algCCM64, algSHA256},
	{"mlkem512-gcm", -22, algA256GCM, algSHAKE256, 16, algMLKEM512, algMLDSA44, algA256GCM, algSHA256},
	{"mlkem1024", -23, algA256GCM, algSHA384, 16, algMLKEM1024, algMLDSA87, algA256GCM, algSHA384},

	{"xwing", -21, algA256GCM, algSHAKE256, 16, algXWing, algMLDSA65, algA256GCM, algSHA256},
	// There are only four private numbers, so this one shares the default of TBD2.
	{"falcon512", -22, algCCM128, algSHAKE256, 16, algMLKEM512, algFalcon512, algCCM64, algSHA256},
	// The code of the PQ-EDHOC paper takes this number, which nobody has assigned.
	{"pq-edhoc", 12, algCCM64, algSHA256, 8, algMLKEM512, algMLDSA44, algCCM64, algSHA256},
}

// assigned reports whether IANA gave the suite its number, which is then its name.
func (e suiteEntry) assigned() bool { return e.name[0] <= '9' }

// suite leaves a scheme nil if known lacks it.
func (e suiteEntry) suite(known cred.Schemes) Suite {
	return Suite{e.name, e.id, e.aead, e.hash, e.macLength, known.FindKEM(e.kem), known.FindSignature(e.signature), e.appAEAD, e.appHash}
}

// Suites returns the built-in suites: those of RFC 9528, named by their numbers;
// TBD1 to TBD3 of draft-ietf-lake-pqsuites-02; this project's own; and that of PQ-EDHOC.
func Suites() []Suite {
	var all []Suite
	known := cred.AllSchemes()
	for _, e := range suiteTable {
		all = append(all, e.suite(known))
	}
	return all
}

// ParseSuite returns the built-in suite with a name, or the first with a default number.
// NAME=NUMBER gives it another number, unless its own is assigned.
//
// It also reads a suite that is described by its parts, joined by "+" in any order:
//
//	ML-KEM-768+ML-DSA-65+A256GCM+SHA-384=-22
//
// A second AEAD or hash is the application's, which is otherwise the same as EDHOC's,
// but SHA-256 in place of SHAKE256. A part such as mac8 gives the MAC length, which is
// otherwise that of the AEAD's tag. The number is -21 unless it is given, or the
// parts are those of a built-in suite.
func ParseSuite(text string) (Suite, error) { return parseSuite(text, cred.AllSchemes()) }

func parseSuite(text string, known cred.Schemes) (Suite, error) {
	if !small.Build && strings.Contains(text, "+") {
		return parseSuiteParts(text, known)
	}
	e, err := parseNumbered("cipher suite", text, suiteTable, func(e *suiteEntry) (string, *int64, bool) {
		return e.name, &e.id, e.assigned()
	})
	if err != nil {
		return Suite{}, err
	}
	s := e.suite(known)
	if s.KEM == nil {
		return Suite{}, fmt.Errorf("edhoc: cipher suite %s needs a key exchange that is not among the schemes given", s.Name)
	}
	return s, nil
}

func (s Suite) schemes() cred.Schemes { return cred.Schemes{}.With(s.KEM, s.Signature) }

func (s Suite) validate() error {
	switch {
	case s.KEM == nil:
		return errors.New("it has no KEM")
	case slices.Contains(greaseSuites[:], s.ID):
		return fmt.Errorf("the number %d is reserved for GREASE", s.ID)
	case aead.ByID(s.AEAD) == nil || aead.ByID(s.AppAEAD) == nil:
		return fmt.Errorf("AEAD %d or %d is not supported", s.AEAD, s.AppAEAD)
	case hashes[s.Hash] == nil || hashes[s.AppHash] == nil:
		return fmt.Errorf("hash %d or %d is not supported", s.Hash, s.AppHash)
	case s.MACLength < 8 || s.MACLength > hashes[s.Hash].size:
		return fmt.Errorf("a MAC of %d bytes is shorter than 8 or longer than the hash", s.MACLength)
	}
	return nil
}

// sameAlgorithms compares schemes by number, since they need not be comparable.
// A suite that leaves its signature algorithm out agrees with any.
func (s Suite) sameAlgorithms(t Suite) bool {
	if s.Signature != nil && t.Signature != nil && s.Signature.Info().ID != t.Signature.Info().ID {
		return false
	}
	numbers := func(s Suite) [6]int {
		return [6]int{s.AEAD, s.Hash, s.MACLength, s.KEM.Info().ID, s.AppAEAD, s.AppHash}
	}
	return numbers(s) == numbers(t)
}
