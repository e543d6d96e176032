package demo

import (
	"fmt"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
)

const structure = `{"dimensions": [
  {"name": "Role", "values": ["Medic", "Pilot"]},
  {"name": "Clearance", "ordered": %t, "values": ["Public", "Secret", "TopSecret"]}]}`

// A cast is what an authority hands out for the story.
type cast struct {
	public       []abe.PublicKey
	to           abe.Address // admits the medic alone
	medic, pilot reader
}

type reader struct {
	holds abe.Address
	keys  []abe.UserKey
}

func newCast(scheme abe.Scheme) (*cast, error) {
	description := scheme.Describe()
	var config abe.Config
	var err error
	if description.SealsTo != abe.ByIdentity {
		config.Structure, err = policy.ParseStructure(fmt.Appendf(nil, structure, description.Order))
		if err != nil {
			return nil, err
		}
	}
	master, err := scheme.Setup(config)
	if err != nil {
		return nil, err
	}
	public, err := master.Public()
	if err != nil {
		return nil, err
	}
	c := &cast{public: []abe.PublicKey{public}}
	c.to, err = address(description.SealsTo, "medic", "Medic")
	if err != nil {
		return nil, err
	}
	c.medic, err = issue(master, description.IssuesFor, "medic", "Medic")
	if err != nil {
		return nil, err
	}
	c.pilot, err = issue(master, description.IssuesFor, "pilot", "Pilot")
	return c, err
}

func issue(master abe.MasterKey, kinds abe.AddressKind, name, role string) (reader, error) {
	holds, err := address(kinds, name, role)
	if err != nil {
		return reader{}, err
	}
	key, err := master.Issue(abe.Grant{Holder: name, Address: holds})
	return reader{holds, []abe.UserKey{key}}, err
}

// address describes a person in one of the ways that a scheme takes.
func address(kinds abe.AddressKind, name, role string) (a abe.Address, err error) {
	switch {
	case kinds&abe.ByAttributes != 0:
		a.Attributes, err = policy.ParseSet("Role::" + role + ", Clearance::Secret")
	case kinds&abe.ByPolicy != 0:
		a.Policy, err = policy.Parse("Role::" + role + " && Clearance::Secret")
	default:
		a.Identity = name
	}
	return a, err
}
