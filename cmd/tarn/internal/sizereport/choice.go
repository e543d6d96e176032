package sizereport

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/interop/sizes"
)

// A Choice names EDHOC handshakes, as the flags of "tarn sizes" do.
type Choice struct {
	Profiles      []string
	Method, Suite string
	// KEMs and Signatures name algorithms, or "all". Each pairing is put into each profile.
	KEMs, Signatures []string
	// Send has the kinds of credential.
	Send     []string
	KidSize  int
	Message4 bool
}

// Everything reports that c means every profile that has a name.
func (c Choice) Everything() bool { return c.anyProfile() && len(c.KEMs)+len(c.Signatures) == 0 }

func (c Choice) anyProfile() bool { return len(c.Profiles) == 0 && c.Method == "" && c.Suite == "" }

// Setups pairs each profile with each kind of credential. Given only a method or
// only a suite, it tries that with all of the other.
func (c Choice) Setups() (setups []sizes.Setup, _ error) {
	switch {
	case c.KidSize < 1 || c.KidSize > sizes.MaxKidSize:
		return nil, fmt.Errorf("--kid-size must be from 1 to %d", sizes.MaxKidSize)
	case len(c.Send) == 0:
		return nil, errors.New("--send names no kind")
	}
	profiles, err := c.profiles()
	if err != nil {
		return nil, err
	}
	variants, err := c.matrix(profiles)
	if err != nil {
		return nil, err
	}
	for _, s := range variants {
		for _, name := range c.Send {
			kind, err := cred.ParseKind(name)
			if err != nil {
				return nil, err
			}
			s.Credential, s.KidSize, s.Message4 = kind, c.KidSize, c.Message4
			if len(c.Signatures) == 0 || usesSignature(s) {
				setups = append(setups, s)
			}
		}
	}
	if setups == nil {
		return nil, errUnusedSignature
	}
	return setups, nil
}

func (c Choice) profiles() (profiles []edhoc.Profile, _ error) {
	switch {
	case c.Everything():
		return edhoc.Profiles(), nil
	case c.anyProfile() && len(c.Signatures) > 0:
		c.Profiles = []string{"pq-sig"}
	case c.anyProfile():
		c.Profiles = []string{edhoc.DefaultProfile, "pq-sig"}
	case len(c.Profiles) == 0 && c.Suite == "" && len(c.KEMs)+len(c.Signatures) > 0:
		return c.methodOnOneSuite()
	case len(c.Profiles) == 0:
		return pairings(c.Method, c.Suite)
	}
	for _, name := range c.Profiles {
		p, err := edhoc.ParseProfile(name)
		if err == nil {
			p, err = edhoc.ChangeProfile(p, c.Method, c.Suite)
		}
		if err != nil {
			return nil, err
		}
		profiles = append(profiles, p)
	}
	return profiles, nil
}

// methodOnOneSuite gives a matrix one base, since all suites would repeat its rows.
func (c Choice) methodOnOneSuite() ([]edhoc.Profile, error) {
	if profiles, err := pairings(c.Method, "mlkem512"); err == nil {
		return profiles, nil
	}
	return pairings(c.Method, "2") // for the methods that need Diffie-Hellman
}

// pairings returns each profile that a method and a suite can make, where an
// empty name stands for all the built-in ones.
func pairings(method, suite string) (profiles []edhoc.Profile, whyNone error) {
	methods, suites := []string{method}, []string{suite}
	if method == "" {
		methods = nil
		for _, m := range edhoc.Methods() {
			methods = append(methods, m.Name)
		}
	}
	if suite == "" {
		suites = nil
		for _, s := range edhoc.Suites() {
			suites = append(suites, s.Name)
		}
	}
	for _, m := range methods {
		for _, s := range suites {
			var p edhoc.Profile
			if p, whyNone = edhoc.ChangeProfile(p, m, s); whyNone == nil {
				profiles = append(profiles, p)
			}
		}
	}
	if profiles == nil {
		return nil, whyNone
	}
	return profiles, nil
}

// A SealingChoice names schemes and policies, as the flags of "tarn sizes sealed" do.
type SealingChoice struct {
	// Schemes is empty for all of them.
	Schemes []string
	// Counts are the sizes of the policies to make up, if there are no Policies.
	Counts   []int
	Policies []string
	// Attributes and Structure go with Policies, and are optional.
	Attributes string
	Structure  *policy.Structure
}

// Resolve returns the schemes, and the cases to try under each.
func (c SealingChoice) Resolve() (chosen []abe.Scheme, cases []Case, err error) {
	for _, name := range c.Schemes {
		scheme, err := schemes.ByName(name)
		if err != nil {
			return nil, nil, err
		}
		chosen = append(chosen, scheme)
	}
	if chosen == nil {
		chosen = schemes.All()
	}
	const maxLeaves = 256
	switch {
	case c.Policies != nil:
		cases, err = c.ownCases()
		return chosen, cases, err
	case len(c.Counts) == 0 || slices.Min(c.Counts) < 1 || slices.Max(c.Counts) > maxLeaves:
		return nil, nil, fmt.Errorf("--policy-size takes numbers from 1 to %d", maxLeaves)
	}
	return chosen, shapes(c.Counts), nil
}

func (c SealingChoice) ownCases() (cases []Case, err error) {
	common := sizes.Access{Structure: c.Structure}
	if c.Attributes != "" {
		common.Attributes, err = policy.ParseSet(c.Attributes)
		if err != nil {
			return nil, fmt.Errorf("--attributes: %w", err)
		}
	}
	for _, text := range c.Policies {
		common.Policy, err = policy.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("--policy: %w", err)
		}
		cases = append(cases, Case{Name: common.Policy.String(), Access: common})
	}
	return cases, nil
}
