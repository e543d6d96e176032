package authority

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"math"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/cbor"
)

const (
	// MaxStamp is above the size of any [abe.KeySummary.Stamp].
	MaxStamp = 1024

	stampVersion = 1
	macSize      = 16
	// stampedWithdrawals bounds what a stamp adds to a key, at about 12 bytes each.
	stampedWithdrawals = 32
)

// A stamp is a message from an authority to a backup of itself, which every public and
// user key carries. Its MAC is under a key that all backups have and no holder has.
type stamp struct {
	revisionID
	epoch       uint32
	recovered   uint64       // as in history
	withdrawals []withdrawal // the latest, oldest first
	digest      [16]byte     // the start of a public key's [abe.KeySummary.Digest]
}

// A holderTag names a holder to the authority alone.
type holderTag [8]byte

// stampKeyOf returns nil for a scheme that has no revocation to forget.
func stampKeyOf(master abe.MasterKey) ([]byte, error) {
	restorable, ok := master.(abe.Restorable)
	if !ok {
		return nil, nil
	}
	secret, err := restorable.RootSecret()
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, secret, nil, "tarn authority stamp", sha256.Size)
}

func (s *state) mac(purpose string, message []byte) []byte {
	h := hmac.New(sha256.New, s.stampKey)
	h.Write(cbor.AppendText(nil, purpose))
	h.Write(message)
	return h.Sum(nil)[:macSize]
}

func (s *state) tagOf(name string) holderTag { return holderTag(s.mac("holder", []byte(name))) }

func (s *state) holdersByTag() map[holderTag]*Holder {
	tagged := make(map[holderTag]*Holder, len(s.holders))
	for name, h := range s.holders {
		tagged[s.tagOf(name)] = h
	}
	return tagged
}

// keyFile returns the file of a public or user key, with its stamp. A revision that the
// first release made has none, so that its public keys keep their fingerprints.
func (s *state) keyFile(key abe.Key, notes abe.Notes) ([]byte, error) {
	f := abe.KeyFile{Key: key, Notes: notes}
	if len(s.revisions) == 0 {
		return f.MarshalBinary()
	}
	st := stamp{revisionID: s.revisions[len(s.revisions)-1], epoch: s.master.Info().Epoch, recovered: s.recovered}
	end := len(s.withdrawals)
	for end > 0 && s.withdrawals[end-1].revision > s.revision {
		end--
	}
	st.withdrawals = s.withdrawals[max(0, end-stampedWithdrawals):end]
	if f.Kind() == abe.KindPublicKey {
		body, err := key.MarshalBinary()
		if err != nil {
			return nil, err
		}
		digest := sha256.Sum256(body)
		copy(st.digest[:], digest[:])
	}
	content := st.encode()
	f.Records = cbor.AppendBytes(content, s.mac("stamp", content))
	return f.MarshalBinary()
}

func (st stamp) encode() []byte {
	b := cbor.AppendBytes(cbor.AppendUint(cbor.AppendUint(nil, stampVersion), st.revision), st.id[:])
	b = cbor.AppendUint(cbor.AppendUint(b, uint64(st.epoch)), st.recovered)
	return cbor.AppendBytes(appendWithdrawals(b, st.withdrawals), st.digest[:])
}

// parseStamp does not check the MAC.
func parseStamp(data string) (st stamp, mac []byte, ok bool) {
	if len(data) > MaxStamp {
		return stamp{}, nil, false
	}
	r := cbor.NewReader([]byte(data))
	version := r.Uint()
	st = stamp{revisionID: readRevisionID(r), epoch: readUpTo(r, math.MaxUint32), recovered: r.Uint(), withdrawals: readWithdrawals(r)}
	copy(st.digest[:], r.FixedBytes(len(st.digest)))
	mac = slices.Clone(r.FixedBytes(macSize))
	return st, mac, r.Close() == nil && version == stampVersion
}

// verify reports whether this authority, in any of its states, made the stamp.
func (s *state) verify(data string) (stamp, bool) {
	st, mac, ok := parseStamp(data)
	return st, ok && s.stampKey != nil && hmac.Equal(mac, s.mac("stamp", st.encode()))
}

// RecoveredBetween reports whether the authority recovered from a restore after it made
// the key old, and before it made the key next. Then old may open what next does not, and
// its holder should keep both.
func RecoveredBetween(old, next abe.KeySummary) bool {
	st, _, ok := parseStamp(next.Stamp)
	return ok && old.Authority == next.Authority && old.Revision < st.recovered
}
