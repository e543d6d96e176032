package sizereport

import (
	"cmp"
	"errors"
	"slices"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/interop/link"
	"github.com/tarn/tarn/interop/sizes"
)

// A Selection says which handshakes a report compares.
type Selection struct {
	// Setups are measured. One that is impossible is left out, unless all are.
	Setups []sizes.Setup
	// WhatIf are each put into those of the Setups that have a use for them or, if
	// those are Everything, into just the default profile or pq-sig.
	WhatIf     []sizes.Algorithm
	Everything bool
	Baselines  bool
	// Omitted is told why a setup was left out.
	Omitted func(error)
}

// A contender is one row of a comparison, and the way to put it on a link.
type contender struct {
	Handshake
	datagrams func(blockSize int) ([]link.Datagram, error)
	setup     sizes.Setup // zero for DTLS and TLS
}

func edhocContender(s sizes.Setup, count func(sizes.Setup) (sizes.Handshake, error)) (contender, error) {
	h, err := count(s)
	c := contender{newHandshake(h), func(blockSize int) ([]link.Datagram, error) { return sizes.Datagrams(s, blockSize) }, s}
	c.Method, c.Suite = &s.Profile.Method.ID, &s.Profile.Suite.ID
	return c, err
}

func (s Selection) contenders() ([]contender, error) {
	measured, err := s.measured()
	if err != nil {
		return nil, err
	}
	computed, err := s.computed()
	if err != nil {
		return nil, err
	}
	var baselines []contender
	for _, b := range sizes.Baselines() {
		if !s.Baselines {
			break
		}
		h, err := b.Measure()
		if err != nil {
			return nil, err
		}
		baselines = append(baselines, contender{Handshake: newHandshake(h), datagrams: b.Datagrams})
	}
	return slices.Concat(measured, computed, baselines), nil
}

func (s Selection) measured() (all []contender, _ error) {
	var impossible []error
	for _, setup := range s.Setups {
		if c, err := edhocContender(setup, sizes.Measure); err == nil {
			all = append(all, c)
		} else {
			impossible = append(impossible, err)
		}
	}
	if all == nil {
		return nil, cmp.Or(append(impossible, errors.New("no handshake was selected"))...)
	}
	for _, err := range impossible {
		s.Omitted(err)
	}
	return all, nil
}

func (s Selection) computed() (all []contender, _ error) {
	for _, a := range s.WhatIf {
		for _, setup := range s.Setups {
			var used bool
			base := setup.Profile
			setup.Profile, used = a.Into(base)
			if !used || s.Everything && !isWhatIfBase(base, a) {
				continue
			}
			c, err := edhocContender(setup, sizes.Compute)
			if err != nil {
				return nil, err
			}
			c.Profile, c.Suite, c.Computed, c.Note = cmp.Or(setup.Name, base.String())+"+"+a.Name, nil, true, "computed; "+a.Standing
			all = append(all, c)
		}
	}
	if all == nil && s.WhatIf != nil {
		return nil, errors.New("none of the selected handshakes has a use for those algorithms")
	}
	return all, nil
}

func isWhatIfBase(p edhoc.Profile, a sizes.Algorithm) bool {
	if a.Signature > 0 {
		return p.String() == "pq-sig"
	}
	return p.String() == edhoc.DefaultProfile
}
