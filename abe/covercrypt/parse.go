package covercrypt

import (
	"errors"
	"fmt"
	"math"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt/internal/core"
	"github.com/tarn/tarn/abe/covercrypt/internal/epochs"
	"github.com/tarn/tarn/abe/covercrypt/internal/group"
	"github.com/tarn/tarn/abe/covercrypt/internal/rights"
	"github.com/tarn/tarn/abe/covercrypt/internal/wire"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/small"
)

// ParseKey checks a key's shape. The points and ML-KEM keys of its rights are
// checked when first used, since a large key uses few of them.
func (scheme) ParseKey(kind abe.Kind, info abe.Info, body []byte) (key abe.Key, err error) {
	r := newKeyReader(info, body)
	switch kind {
	case abe.KindPublicKey:
		key = r.publicKey()
	case abe.KindUserKey:
		key = r.userKey()
	case abe.KindMasterKey:
		key = r.masterKey()
	default:
		return nil, fmt.Errorf("a %v is not a key", kind)
	}
	if err := r.Close(); err != nil {
		return nil, err
	}
	return key, nil
}

// A keyReader's first failure sticks. What it returns after one is discarded.
type keyReader struct {
	*cbor.Reader
	info abe.Info
	kem  core.KEM
}

// newKeyReader reads what every key starts with.
func newKeyReader(info abe.Info, body []byte) *keyReader {
	r := &keyReader{Reader: cbor.NewReader(body), info: info}
	if v := r.Uint(); v != keyVersion {
		r.Fail(fmt.Errorf("version is %d, and this program reads version %d", v, keyVersion))
	}
	r.kem = core.KEM(r.upTo(uint64(core.MLKEM768)))
	r.require(r.kem == core.Classic || r.kem == core.MLKEM512 || r.kem == core.MLKEM768, "unknown KEM")
	if small.Build && r.kem == core.MLKEM768 {
		r.Fail(small.Lacks("ML-KEM-768"))
	}
	r.require(r.kem != core.Classic || !info.PostQuantum, "a post-quantum key has no KEM")
	return r
}

func (r *keyReader) check(err error) {
	if err != nil {
		r.Fail(err)
	}
}

func (r *keyReader) require(ok bool, otherwise string) {
	if !ok {
		r.Fail(errors.New(otherwise))
	}
}

func (r *keyReader) upTo(limit uint64) uint64 {
	n := r.Uint()
	r.require(n <= limit, "a number is out of range")
	return min(n, limit)
}

// readList grows its result as items arrive, so a false count allocates nothing.
func readList[T any](r *keyReader, item func() T) (items []T) {
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		items = append(items, item())
	}
	return items
}

func (r *keyReader) publicKey() *PublicKey {
	k := &PublicKey{params: r.params()}
	k.tracers, k.slice = r.tracers(), r.Bool()
	k.rights = readList(r, func() wire.PublicRight {
		r.FixedArray(2)
		right, data := r.right(), r.Bytes()
		key, err := core.NewPublic(r.kem.If(len(data) > group.Size), data)
		r.check(err)
		return wire.PublicRight{Right: right, Key: key}
	})
	for i := 1; i < len(k.rights); i++ {
		r.require(k.rights[i-1].Right < k.rights[i].Right, "rights are out of order")
	}
	return k
}

func (r *keyReader) userKey() *UserKey {
	tracers := r.tracers()
	id, secrets := r.identifier(tracers), readList(r, r.secretRight)
	r.require(len(secrets) > 0, "the key has no rights")
	if r.Err() != nil {
		return nil
	}
	k := newUserKey(tracers, id, secrets, r.info.Epoch)
	if !r.Null() {
		r.FixedArray(2)
		k.mac = &keyMAC{core.Format(r.upTo(uint64(core.Format16))), [wire.MACSize]byte(r.FixedBytes(wire.MACSize))}
		r.require(k.mac.format >= core.Format15, "unknown format of MAC")
	}
	return k
}

func (r *keyReader) masterKey() *MasterKey {
	m := &MasterKey{params: r.params(), history: new(epochs.History)}
	s, t := r.scalar(), readList(r, r.scalar)
	r.require(len(t) <= core.MaxTracers, "too many tracers")
	if r.Err() != nil {
		return nil
	}
	var err error
	m.master, err = core.NewMaster(s, t)
	if err != nil {
		r.Fail(err)
		return nil
	}
	m.tracers = m.master.Tracers
	m.macKey = (*[wire.MACKeySize]byte)(r.FixedBytes(wire.MACKeySize))
	m.nextID, m.limit = rights.ID(r.upTo(math.MaxUint32)), int(r.upTo(math.MaxInt32))
	r.require(m.nextID >= m.unusedID(), "an attribute's id is out of range")

	var latest uint32
	m.history.Epochs = readList(r, func() epochs.Epoch {
		r.FixedArray(4)
		e := epochs.Epoch{Number: r.epoch(), Seed: [core.SeedSize]byte(r.FixedBytes(core.SeedSize)), Scope: readList(r, r.set), Added: r.set()}
		r.require(e.Number >= latest, "epochs are out of order")
		latest = e.Number
		return e
	})
	m.history.Prunings = readList(r, func() epochs.Pruning {
		r.FixedArray(2)
		return epochs.Pruning{At: r.epoch(), Scope: readList(r, r.set)}
	})
	m.history.Imported = byRight(readList(r, r.secretRight))
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		r.FixedArray(3)
		m.addHolder(&holder{name: string(r.Bytes()), id: r.identifier(m.tracers), held: readList(r, r.set)})
	}
	return m
}

func byRight(list []wire.SecretRight) map[rights.Right][]*core.Secret {
	secrets := make(map[rights.Right][]*core.Secret, len(list))
	for _, r := range list {
		secrets[r.Right] = r.Revisions
	}
	return secrets
}

func (r *keyReader) params() params {
	p := params{kem: r.kem, classic: r.set(), postQuantum: r.info.PostQuantum, epoch: r.info.Epoch}
	structure, err := policy.DecodeStructure(r.Raw())
	r.check(err)
	r.require(structure != nil, "the key has no structure")
	p.layout = newLayout(structure)
	return p
}

func (r *keyReader) epoch() uint32 { return uint32(r.upTo(uint64(r.info.Epoch))) }

func (r *keyReader) right() rights.Right {
	right, err := rights.ParseRight(r.Bytes())
	r.check(err)
	return right
}

func (r *keyReader) set() rights.Set { return r.right().Set() }

func (r *keyReader) scalar() *group.Scalar {
	s, err := group.ParseScalar(r.FixedBytes(group.Size))
	r.check(err)
	return s
}

func (r *keyReader) tracers() *core.Tracers {
	t, err := core.NewTracers(readList(r, func() group.Encoded { return group.Encoded(r.FixedBytes(group.Size)) }))
	r.check(err)
	return t
}

func (r *keyReader) identifier(tracers *core.Tracers) core.Identifier {
	id := readList(r, r.scalar)
	r.require(tracers != nil && len(id) == len(tracers.Points()), "an identifier does not have one part for each tracer")
	return id
}

func (r *keyReader) secretRight() wire.SecretRight {
	r.FixedArray(2)
	s := wire.SecretRight{Right: r.right(), Revisions: readList(r, r.secret)}
	r.require(len(s.Revisions) > 0, "a right has no secret")
	return s
}

func (r *keyReader) secret() *core.Secret {
	r.FixedArray(2)
	form := r.upTo(formHybrid | formExpanded)
	kem := r.kem.If(form&formHybrid != 0)
	r.require(form&formHybrid == 0 || kem != core.Classic, "a hybrid secret has no KEM")
	if form&formExpanded == 0 {
		return core.SeedSecret(kem, r.FixedBytes(core.SeedSize))
	}
	s, err := core.StoredSecret(kem, r.Bytes())
	r.check(err)
	return s
}
