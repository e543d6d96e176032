package fabeo

import (
	"crypto/rand"
	"io"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/internal/label"
	"github.com/tarn/tarn/abe/internal/lsss"
	"github.com/tarn/tarn/abe/internal/period"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// In the key-policy form a key shares α over the base g1, and an object has the
// attribute half for s.
type keyPolicy struct{}

func (keyPolicy) Describe() abe.Description {
	return abe.Description{
		ID:        abe.FABEOKP,
		Summary:   "key-policy: objects carry attributes, and each key a policy; not post-quantum",
		SealsTo:   abe.ByAttributes,
		IssuesFor: abe.ByPolicy,
	}
}

type objectAttributes struct {
	given []policy.Attribute
	all   []policy.Attribute // with those of the epoch
}

func newObjectAttributes(labels []policy.Attribute, epoch uint32) objectAttributes {
	a := objectAttributes{labels, slices.Clone(labels)}
	for leaf := range period.Policy(epoch).Leaves() {
		a.all = append(a.all, leaf.Attribute())
	}
	return a
}

func (keyPolicy) address(space *label.Space, to abe.Address) (address, error) {
	labels, err := space.ObjectAttributes(to.Attributes)
	return newObjectAttributes(labels, space.Epochs.Current), err
}

func (keyPolicy) readAddress(r *cbor.Reader, epoch uint32) address {
	return newObjectAttributes(label.ReadList(r), epoch)
}

func (a objectAttributes) append(b []byte) []byte { return label.AppendList(b, a.given) }

func (a objectAttributes) shape() (g1, g2 int) { return len(a.all), 0 }

func (a objectAttributes) half(s *bls.Scalar, _ io.Reader) half { return attributeHalf(a.all, s) }

func (a objectAttributes) names(name func(policy.Attribute) (policy.Attribute, bool)) abe.Address {
	var attributes []policy.Attribute
	for _, l := range a.given {
		if named, ok := name(l); ok {
			attributes = append(attributes, named)
		}
	}
	return abe.Address{Attributes: policy.NewSet(attributes...)}
}

type policyKey struct {
	policy  policy.Policy // over labels, with the validity period
	program *lsss.Program
	half    half
}

func (keyPolicy) issue(m *masterKey, to abe.Address, periods []policy.Attribute) (keyPoints, error) {
	p, err := m.KeyPolicy(to.Policy)
	if err != nil {
		return nil, err
	}
	k := &policyKey{policy: policy.And(label.AnyOf(periods), p)}
	k.program, err = lsss.Compile(k.policy)
	if err != nil {
		return nil, err
	}
	k.half = policyHalf(k.program, bls.Generator1(), m.alpha, rand.Reader)
	return k, nil
}

func (keyPolicy) readKeyPoints(r *cbor.Reader) keyPoints {
	p := label.ReadPolicy(r)
	program, err := lsss.Compile(p)
	if err != nil {
		r.Fail(err)
		return nil
	}
	return &policyKey{p, program, readHalf(r, len(program.Rows), program.Uses)}
}

func (k *policyKey) append(b []byte) []byte { return k.half.append(label.AppendPolicy(b, k.policy)) }

func (k *policyKey) value(e *encapsulation) (*bls.GT, error) {
	product, err := pairHalves(k.program, k.half, e.address.(objectAttributes).all, e.half, e.sg2)
	if err != nil {
		return nil, err
	}
	return product.Value(), nil
}
