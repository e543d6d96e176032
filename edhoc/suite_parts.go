package edhoc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/text/ascii"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/kem/liboqs"
	"github.com/tarn/tarn/sig"
)

// describedSuiteID is the number, for private use, of a described suite that is given none.
const describedSuiteID = -21

var hashNames = map[int]string{algSHA256: "SHA-256", algSHA384: "SHA-384", algSHA512: "SHA-512", algSHAKE256: "SHAKE256"}

// parseSuiteParts reads a suite that is described by its algorithms, as ParseSuite explains.
func parseSuiteParts(text string, known cred.Schemes) (Suite, error) {
	description, number, renumber := strings.Cut(text, "=")
	s, err := suiteOfParts(strings.Split(description, "+"), known)
	if err != nil {
		return Suite{}, fmt.Errorf("edhoc: cipher suite %q: %w", text, err)
	}
	// The parts of a built-in suite are that suite, unless it would lose an assigned number.
	for _, e := range suiteTable {
		if e == s.entry(e.name, e.id) && (!renumber || !e.assigned()) {
			s.Name, s.ID = e.name, e.id
		}
	}
	if renumber {
		s.ID, err = strconv.ParseInt(strings.TrimSpace(number), 10, 64)
		if err != nil {
			return Suite{}, fmt.Errorf("edhoc: cipher suite %s: %q is not a number", s.Name, number)
		}
	}
	return s, nil
}

func (s Suite) entry(name string, id int64) suiteEntry {
	return suiteEntry{name, id, s.AEAD, s.Hash, s.MACLength, s.KEM.Info().ID, s.Signature.Info().ID, s.AppAEAD, s.AppHash}
}

func suiteOfParts(parts []string, known cred.Schemes) (Suite, error) {
	s := Suite{ID: describedSuiteID}
	for _, part := range parts {
		if err := s.addPart(part, known); err != nil {
			return s, err
		}
	}
	switch {
	case s.KEM == nil:
		return s, lacksPart("a key exchange")
	case s.Signature == nil:
		return s, lacksPart("a signature algorithm")
	case s.AEAD == 0:
		return s, lacksPart("an AEAD")
	case s.Hash == 0:
		return s, lacksPart("a hash")
	}

	// The name leaves out what is implied, so one suite has one name however it was written.
	names := []string{s.KEM.Info().Name, s.Signature.Info().Name, aead.ByID(s.AEAD).Name, hashNames[s.Hash]}
	imply := func(field *int, implied int, name func(int) string) {
		if *field == 0 || *field == implied {
			*field = implied
		} else {
			names = append(names, name(*field))
		}
	}
	appHash := s.Hash
	if appHash == algSHAKE256 {
		appHash = algSHA256 // OSCORE has no HKDF over SHAKE256.
	}
	imply(&s.MACLength, aead.ByID(s.AEAD).TagSize, func(n int) string { return "mac" + strconv.Itoa(n) })
	imply(&s.AppAEAD, s.AEAD, func(id int) string { return aead.ByID(id).Name })
	imply(&s.AppHash, appHash, func(id int) string { return hashNames[id] })
	s.Name = ascii.Lower(strings.Join(names, "+"))
	return s, s.validate()
}

func lacksPart(what string) error {
	return fmt.Errorf("it lacks %s; write KEM+SIGNATURE+AEAD+HASH", what)
}

// addPart sets the first free field that the named algorithm can fill.
func (s *Suite) addPart(part string, known cred.Schemes) error {
	var choices []string
	is := func(name string) bool {
		choices = append(choices, name)
		return foldName(name) == foldName(part)
	}
	surplus := fmt.Errorf("%q is one too many of its kind", part)
	fill := func(value int, fields ...*int) error {
		for _, field := range fields {
			if *field == 0 {
				*field = value
				return nil
			}
		}
		return surplus
	}
	for _, scheme := range known.KEMs {
		if is(scheme.Info().Name) {
			if s.KEM != nil {
				return surplus
			}
			s.KEM = scheme
			return nil
		}
	}
	for _, scheme := range known.Signatures {
		if is(scheme.Info().Name) {
			if s.Signature != nil {
				return surplus
			}
			s.Signature = scheme
			return nil
		}
	}
	for _, a := range aead.All() {
		if is(a.Name) {
			return fill(a.ID, &s.AEAD, &s.AppAEAD)
		}
	}
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(hashNames))) {
		if is(hashNames[id]) {
			return fill(id, &s.Hash, &s.AppHash)
		}
	}
	if digits, ok := strings.CutPrefix(foldName(part), "mac"); ok {
		if n, err := strconv.Atoi(digits); err == nil && n > 0 {
			return fill(n, &s.MACLength)
		}
	}
	if err := needsLiboqs(part); err != nil {
		return err
	}
	return fmt.Errorf("unknown part %q; there are %s, and mac8 or another length", part, strings.Join(choices, ", "))
}

// needsLiboqs explains a name that is unknown only to this build.
func needsLiboqs(name string) error {
	for _, theirs := range liboqs.Names() {
		if foldName(theirs) == foldName(name) {
			return fmt.Errorf("%s needs a program that is built with the tag liboqs, against a liboqs that has it", theirs)
		}
	}
	return nil
}

// ParseKEM returns the built-in key exchange with a name, as a part of a suite spells it.
func ParseKEM(name string) (kem.Scheme, error) {
	scheme, err := schemeNamed(name, cred.AllSchemes().KEMs, func(s kem.Scheme) string { return s.Info().Name })
	if err != nil {
		return nil, fmt.Errorf("edhoc: %w", cmp.Or(needsLiboqs(name), err))
	}
	return scheme, nil
}

// ParseSignature is ParseKEM for a signature algorithm.
func ParseSignature(name string) (sig.Scheme, error) {
	scheme, err := schemeNamed(name, cred.AllSchemes().Signatures, func(s sig.Scheme) string { return s.Info().Name })
	if err != nil {
		return nil, fmt.Errorf("edhoc: %w", err)
	}
	return scheme, nil
}

func schemeNamed[S any](name string, schemes []S, nameOf func(S) string) (none S, _ error) {
	var choices []string
	for _, scheme := range schemes {
		if foldName(nameOf(scheme)) == foldName(name) {
			return scheme, nil
		}
		choices = append(choices, nameOf(scheme))
	}
	return none, fmt.Errorf("unknown algorithm %q; there are %s", name, strings.Join(choices, ", "))
}

// foldName makes one of the ways in which people write a name, such as ML-KEM-512 and mlkem512.
func foldName(name string) string {
	return strings.NewReplacer("-", "", "_", "", "/", "", " ", "").Replace(ascii.Lower(name))
}
