package authority

import (
	"errors"
	"fmt"
	"math"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/cbor"
)

// Version 2 added heldMore to each holder. Version 3 added the history, and the
// revisions that judge what a device has fetched.
const recordsVersion = 3

var holderFields = [...]int{1: 7, 2: 8, 3: 11}

func (s *state) encodeRecords() []byte {
	b := cbor.AppendBytes(cbor.AppendUint(nil, recordsVersion), s.published[:])
	b = cbor.AppendArray(b, len(s.holders))
	for _, h := range s.sorted() {
		b = cbor.AppendText(cbor.AppendArray(b, holderFields[recordsVersion]), h.Name)
		b = cbor.AppendUint(b, uint64(h.Status))
		b = cbor.AppendBytes(cbor.AppendUint(b, uint64(h.Address.Kind())), []byte(addressText(h.Address)))
		b = cbor.AppendUint(cbor.AppendUint(b, uint64(h.Since)), uint64(h.Epoch))
		b = cbor.AppendBool(cbor.AppendBytes(b, []byte(h.Peer)), h.heldMore)
		b = cbor.AppendUint(cbor.AppendUint(cbor.AppendUint(b, h.admitted), h.due), h.Seals)
	}
	return s.appendHistory(b)
}

func (s *state) decodeRecords(data []byte) error {
	s.rotated = s.revision // unless the records say otherwise
	if len(data) == 0 {    // a bare master key, from [abe.MarshalKey]
		return nil
	}
	r := cbor.NewReader(data)
	version := r.Uint()
	if r.Err() == nil && (version == 0 || version > recordsVersion) {
		return fmt.Errorf("format version %d, and this program reads up to version %d", version, recordsVersion)
	}
	s.unregistered = version < 3
	s.published = abe.Fingerprint(r.FixedBytes(len(s.published)))
	addresses, last := addressCache{}, ""
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		h := s.readHolder(r, version, addresses)
		if h.Name <= last {
			r.Fail(errors.New("names are out of order"))
		}
		s.holders[h.Name], last = h, h.Name
		if h.Peer != "" {
			s.peers[h.Peer] = h
		}
	}
	if version >= 3 {
		s.history = readHistory(r)
	} else {
		s.inferWithdrawals()
	}
	return r.Close()
}

// inferWithdrawals is for records without a history. Stamps then tell a still older backup
// whom it has to revoke.
func (s *state) inferWithdrawals() {
	for _, h := range s.sorted() {
		if h.Status == StatusRevoked && s.stampKey != nil {
			s.withdrawals = append(s.withdrawals, withdrawal{s.revision, s.tagOf(h.Name)})
		}
	}
}

func (s *state) readHolder(r *cbor.Reader, version uint64, addresses addressCache) *Holder {
	r.FixedArray(holderFields[version])
	h := &Holder{Name: r.Text(), Status: Status(readUpTo(r, uint32(StatusRevoked))), Address: addresses.read(r)}
	h.Since, h.Epoch = readUpTo(r, math.MaxUint32), readUpTo(r, math.MaxUint32)
	h.Peer = string(r.Bytes())
	// Earlier versions do not say what earlier keys held, or when they went out of date.
	h.heldMore, h.due = s.pools, s.revision
	if version >= 2 {
		h.heldMore = r.Bool()
	}
	if version >= 3 {
		h.admitted, h.due, h.Seals = r.Uint(), r.Uint(), r.Uint()
	}
	return h
}

func readUpTo(r *cbor.Reader, limit uint32) uint32 {
	n := r.Uint()
	if n > uint64(limit) {
		r.Fail(fmt.Errorf("%d is out of range", n))
	}
	return uint32(n)
}

// An addressCache spares parsing the address that most of a fleet has in common.
type addressCache map[storedAddress]abe.Address

type storedAddress struct {
	kind abe.AddressKind
	text string
}

func (c addressCache) read(r *cbor.Reader) abe.Address {
	stored := storedAddress{abe.AddressKind(readUpTo(r, math.MaxUint8)), string(r.Bytes())}
	if a, ok := c[stored]; ok {
		return a
	}
	a, err := parseAddress(stored.kind, stored.text)
	if err != nil {
		r.Fail(err)
	}
	c[stored] = a
	return a
}

func addressText(a abe.Address) string {
	if a.Kind() == abe.ByIdentity {
		return a.Identity
	}
	return a.String()
}

// parseAddress undoes addressText. What was accepted once must always load, so
// only depth is bounded, for the stack's sake.
func parseAddress(kind abe.AddressKind, text string) (a abe.Address, err error) {
	limits := policy.Limits{Length: math.MaxInt, Leaves: math.MaxInt, Depth: 1 << 12}
	switch kind {
	case 0: // a sealer, or all of its attributes were deleted
	case abe.ByPolicy:
		a.Policy, err = limits.Parse(text)
	case abe.ByAttributes:
		a.Attributes, err = limits.ParseSet(text)
	case abe.ByIdentity:
		a.Identity = text
	default:
		err = fmt.Errorf("unknown kind of address %d", kind)
	}
	return a, err
}
