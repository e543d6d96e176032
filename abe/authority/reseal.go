package authority

import (
	"errors"
	"io"

	"github.com/tarn/tarn/abe"
)

// Reseal opens an object with the master key and seals its content again under the
// current public key, which shuts out the holders revoked since. It seals to the
// given address or, if that is zero, to the object's own, and returns which. A
// signature does not carry over. After an error, discard what was written.
func (a *Authority) Reseal(dst io.Writer, src io.Reader, to abe.Address) (_ abe.Address, info abe.Info, err error) {
	s, err := a.loadLatest()
	if err != nil {
		return to, info, err
	}
	key, err := s.recoveryKey(to)
	if err != nil {
		return to, info, err
	}
	r, err := abe.Open(src, key)
	if err != nil {
		return to, info, err
	}
	if to, err = key.destination(); err != nil {
		return to, info, err
	}
	public, err := s.publicFor(to)
	if err != nil {
		return to, info, err
	}
	w, err := abe.Seal(dst, to, public)
	if err != nil {
		return to, info, err
	}
	if _, err := r.WriteTo(w); err != nil {
		return to, info, err
	}
	return to, w.Header().Info, w.Close()
}

func (s *state) publicFor(to abe.Address) (abe.PublicKey, error) {
	if to.Kind() == abe.ByPolicy {
		return s.public(to.Policy)
	}
	return s.public()
}

// A recoveryKey lets a master key stand in for a user key.
type recoveryKey struct {
	master      abe.Recoverer
	hint, found abe.Address
}

func (s *state) recoveryKey(hint abe.Address) (*recoveryKey, error) {
	master, err := capable[abe.Recoverer](s, "open an object without a user key")
	return &recoveryKey{master: master, hint: hint}, err
}

// destination returns the address that was asked for, or else that of what k opened last.
func (k *recoveryKey) destination() (abe.Address, error) {
	switch {
	case k.hint.Kind() != 0:
		return k.hint, nil
	case k.found.Kind() == 0:
		return abe.Address{}, errors.New("the object's hidden policy was not found in full, so it must be given")
	}
	return k.found, nil
}

func (k *recoveryKey) Info() abe.Info { return k.master.Info() }

func (k *recoveryKey) MarshalBinary() ([]byte, error) { return nil, errors.ErrUnsupported }

func (k *recoveryKey) Decapsulate(ciphertext []byte) (secret []byte, err error) {
	secret, k.found, err = k.master.Recover(ciphertext, k.hint)
	return secret, err
}
