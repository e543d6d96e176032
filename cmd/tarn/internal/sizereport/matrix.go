package sizereport

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/interop/sizes"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// matrix returns each profile with each of the chosen KEMs and signature algorithms in
// place of its own. It leaves out pairings that the method cannot use.
func (c Choice) matrix(bases []edhoc.Profile) (setups []sizes.Setup, _ error) {
	all := cred.AllSchemes()
	kems, err := schemesNamed(c.KEMs, all.KEMs, edhoc.ParseKEM)
	if err != nil {
		return nil, fmt.Errorf("--kem: %w", err)
	}
	signatures, err := schemesNamed(c.Signatures, all.Signatures, edhoc.ParseSignature)
	if err != nil {
		return nil, fmt.Errorf("--signature: %w", err)
	}
	var whyNone error
	for _, base := range bases {
		for _, exchange := range kems {
			for _, signature := range signatures {
				s := variant(base, exchange, signature)
				if err := s.Profile.Validate(); err != nil {
					whyNone = cmp.Or(whyNone, err)
				} else {
					setups = append(setups, s)
				}
			}
		}
	}
	if setups == nil {
		return nil, whyNone
	}
	return setups, nil
}

// schemesNamed returns one nil scheme if there are no names.
func schemesNamed[S comparable](names []string, all []S, parse func(string) (S, error)) (found []S, _ error) {
	if len(names) == 0 {
		return make([]S, 1), nil
	}
	for _, name := range names {
		if strings.EqualFold(strings.TrimSpace(name), "all") {
			return all, nil
		}
		scheme, err := parse(name)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(found, scheme) {
			found = append(found, scheme)
		}
	}
	return found, nil
}

// variant names the result for its base and for what differs from that.
func variant(base edhoc.Profile, exchange kem.Scheme, signature sig.Scheme) sizes.Setup {
	p, changes := base, ""
	if exchange != nil && exchange != base.Suite.KEM {
		p.Suite.KEM, changes = exchange, "+"+exchange.Info().Name
	}
	if signature != nil && signature != base.Suite.Signature {
		p.Suite.Signature, changes = signature, changes+"+"+signature.Info().Name
	}
	if changes != "" {
		p.Suite.Name, p.Suite.ID = p.Suite.Name+changes, variantSuiteID
	}
	return sizes.Setup{Name: base.String() + changes, Profile: p}
}

// variantSuiteID is for private use, and is what a suite that is described by its parts gets.
const variantSuiteID = -21

// errUnusedSignature reports a choice in which nothing would change with --signature.
var errUnusedSignature = errors.New("none of the selected handshakes has a use for a signature: choose a profile that signs, or certificates with --send")

// usesSignature reports whether either side signs, or a CA signs for them.
func usesSignature(s sizes.Setup) bool {
	return s.Signs() || s.Credential == cred.X5T || s.Credential == cred.X5Chain
}
