package edhocvectors

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// algorithms spell out a suite that has no assigned number.
type algorithms struct {
	DraftSuite string `json:"draft_suite,omitzero"`
	AEAD       string `json:"aead"`
	Hash       string `json:"hash"`
	MACLength  int    `json:"mac_length"`
	KEM        string `json:"kem"`
	Signature  string `json:"signature"`
	AppAEAD    string `json:"application_aead"`
	AppHash    string `json:"application_hash"`
}

var hashNumbers = map[string]int{"SHA-256": -16, "SHA-384": -43, "SHA-512": -44, "SHAKE256": -45}

// profile returns the method and the selected suite.
func (v *Vector) profile() (p edhoc.Profile, err error) {
	method := strconv.FormatInt(v.Method, 10)
	if named, err := edhoc.ParseProfile(v.Profile); v.Live != nil && err == nil && named.Method.ID != v.Method {
		method = named.Method.Name + "=" + method // The deployment had renumbered it.
	}
	p.Method, err = edhoc.ParseMethod(method)
	if err != nil {
		return p, unsupported("method %d", v.Method)
	}
	if len(v.SuitesI) == 0 || v.SuitesI[len(v.SuitesI)-1] != v.Suite {
		return p, errors.New("suites_i: does not end with the selected suite")
	}
	if v.Algorithms != nil {
		p.Suite, err = v.Algorithms.suite(v.Suite)
		return p, err
	}
	// A number that is not assigned means something else in every implementation.
	p.Suite, err = edhoc.ParseSuite(strconv.FormatInt(v.Suite, 10))
	if err != nil || p.Suite.Name != strconv.FormatInt(v.Suite, 10) {
		return p, unsupported("suite %d without its algorithms", v.Suite)
	}
	return p, nil
}

func (a *algorithms) suite(id int64) (edhoc.Suite, error) {
	cipher, appCipher := aead.ByName(a.AEAD), aead.ByName(a.AppAEAD)
	s := edhoc.Suite{
		Name: "recorded", ID: id, MACLength: a.MACLength, Hash: hashNumbers[a.Hash], AppHash: hashNumbers[a.AppHash],
		KEM: kemNamed(a.KEM), Signature: signatureNamed(a.Signature),
	}
	if cipher == nil || appCipher == nil || s.Hash == 0 || s.AppHash == 0 || s.KEM == nil || s.Signature == nil && a.Signature != "" {
		return s, unsupported("the suite %+v", *a)
	}
	s.AEAD, s.AppAEAD = cipher.ID, appCipher.ID
	return s, nil
}

// draftSuites gives the placeholders of draft-ietf-lake-pqsuites.
var draftSuites = map[string]string{"mlkem512": "TBD1", "mlkem512-gcm": "TBD2", "mlkem1024": "TBD3"}

func algorithmsOf(s edhoc.Suite) *algorithms {
	a := &algorithms{
		DraftSuite: draftSuites[s.Name], AEAD: aead.ByID(s.AEAD).Name, MACLength: s.MACLength,
		KEM: s.KEM.Info().Name, AppAEAD: aead.ByID(s.AppAEAD).Name,
	}
	if s.Signature != nil {
		a.Signature = s.Signature.Info().Name
	}
	for name, number := range hashNumbers {
		if number == s.Hash {
			a.Hash = name
		}
		if number == s.AppHash {
			a.AppHash = name
		}
	}
	return a
}

func kemNamed(name string) kem.Scheme {
	for _, s := range kem.Schemes() {
		if s.Info().Name == name {
			return s
		}
	}
	return nil
}

func signatureNamed(name string) sig.Scheme {
	for _, s := range cred.AllSchemes().Signatures {
		if s.Info().Name == name {
			return s
		}
	}
	return nil
}

// offers returns an initiator's profiles that give the recorded SUITES_I. Only
// the numbers of the suites before the last reach the transcript, so each stands
// for the selected one's algorithms, which the key is known to fit. No
// profile can have a number of GREASE, so a list with one is sent as it is.
func (v *Vector) offers(selected edhoc.Profile) (asItIs []int64, offers []edhoc.Profile) {
	offers = slices.Repeat([]edhoc.Profile{selected}, len(v.SuitesI))
	for i, id := range v.SuitesI[:len(offers)-1] {
		offers[i].Suite.ID, offers[i].Suite.Name = id, fmt.Sprint("preferred", id)
		if offers[i].Validate() != nil {
			return v.SuitesI[:len(offers)-1], []edhoc.Profile{selected}
		}
	}
	return nil, offers
}
