package authority

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
)

// ErrPolicy reports a policy that an authority can export no public key for.
var ErrPolicy = errors.New("cannot seal under the policy")

// An Export says which public key to make.
type Export struct {
	// Policies are those that the key is to seal under; none means all. A scheme
	// whose public key is small gives the whole key either way.
	Policies []policy.Policy
	// Expires, if set, is when the key stops sealing.
	Expires time.Time
}

// Public returns the file of a current public key.
func (a *Authority) Public(export Export) ([]byte, error) {
	s, err := a.loadLatest()
	if err != nil {
		return nil, err
	}
	return s.export(export)
}

func (s *state) export(export Export) ([]byte, error) {
	key, err := s.public(export.Policies...)
	if err != nil {
		return nil, err
	}
	notes := abe.Notes{Revision: s.revision, Expires: export.Expires}
	if _, sliced := s.master.(abe.Slicer); sliced {
		texts := make([]string, len(export.Policies))
		for i, p := range export.Policies {
			texts[i] = p.String()
		}
		notes.Scope = strings.Join(texts, scopeSeparator)
	}
	return s.keyFile(key, notes)
}

// A policy's own text has a semicolon only within quotes.
const scopeSeparator = "; "

// ExportOf returns the request that would make a public key with the given notes.
func ExportOf(notes abe.Notes) (Export, error) {
	export := Export{Expires: notes.Expires}
	for rest := notes.Scope; rest != ""; {
		end := 0
		for end < len(rest) && !strings.HasPrefix(rest[end:], scopeSeparator) {
			if rest[end] != '"' {
				end++
				continue
			}
			quoted, err := strconv.QuotedPrefix(rest[end:])
			if err != nil {
				return export, err
			}
			end += len(quoted)
		}
		to, err := parseAddress(abe.ByPolicy, rest[:end])
		if err != nil {
			return export, err
		}
		export.Policies, rest = append(export.Policies, to.Policy), strings.TrimPrefix(rest[end:], scopeSeparator)
	}
	return export, nil
}

// made reports whether the key is, byte for byte, one that s exports, or else has the
// stamp of an earlier revision of s.
func (s *state) made(key abe.KeySummary) bool {
	if key.Revision < s.revision {
		st, ok := s.verify(key.Stamp)
		return ok && s.remembers(st) && st.revision == key.Revision && key.Info == s.master.Info() && bytes.HasPrefix(key.Digest[:], st.digest[:])
	}
	if key.Fingerprint == s.published {
		return true
	}
	export, err := ExportOf(key.Notes)
	if err != nil {
		return false
	}
	data, err := s.export(export)
	return err == nil && bytes.HasSuffix(data, key.Fingerprint[:])
}

func (s *state) public(policies ...policy.Policy) (abe.PublicKey, error) {
	if slicer, ok := s.master.(abe.Slicer); ok && len(policies) > 0 {
		key, err := slicer.Slice(policies...)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrPolicy, err)
		}
		return key, nil
	}
	if structure := s.structure(); structure != nil {
		for _, p := range policies {
			if _, err := structure.Resolve(p); err != nil {
				return nil, fmt.Errorf("%w: %w", ErrPolicy, err)
			}
		}
	}
	return s.master.Public()
}

// CheckPublic returns nil if a public key has this authority's current secrets and has
// not expired. The error wraps [abe.ErrStale] if it has, or if a secret has been replaced
// since, and [abe.ErrDamaged] if the authority did not export it.
func (a *Authority) CheckPublic(key abe.KeySummary) error {
	s, err := a.loadLatest()
	switch {
	case err != nil:
		return err
	case key.Kind != abe.KindPublicKey:
		return fmt.Errorf("this is a %v, not a public key", key.Kind)
	case key.Authority != s.master.Info().Authority:
		return fmt.Errorf("the key is from authority %v, not %v", key.Authority, s.master.Info().Authority)
	case key.Revision < s.rotated, key.Revision > s.revision, key.Revision < s.revision && key.Stamp == "":
		return fmt.Errorf("%w: it has revision %d, and the authority %d", abe.ErrStale, key.Revision, s.revision)
	case !s.made(key):
		return fmt.Errorf("%w: the authority does not export this key; it is forged, or dates from before a restore", abe.ErrDamaged)
	}
	return key.CheckExpiry()
}
