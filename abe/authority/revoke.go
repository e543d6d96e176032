package authority

import "github.com/tarn/tarn/abe"

// Revoke gives the named holders no more keys, and rotates the secrets that they
// have or could have fetched. They keep what was sealed before, and what is sealed
// under an old public key. Revoking a holder again changes nothing.
func (a *Authority) Revoke(names ...string) (Report, error) {
	return a.repair(func(s *state) error { return s.revokeNamed(names) })
}

func (s *state) revokeNamed(names []string) error {
	for _, name := range names {
		h, err := s.holder(name)
		if err != nil {
			return err
		}
		if err := s.revoke(h); err != nil {
			return err
		}
	}
	return nil
}

func (s *state) revoke(h *Holder) error {
	err := s.withdraw("revoke a key", h)
	h.Status = StatusRevoked
	return err
}

// withdraw ends what h has been granted so far.
func (s *state) withdraw(purpose string, h *Holder) error {
	if h.Status == StatusRevoked {
		return nil
	}
	s.noteWithdrawal(h)
	_, rotates := s.master.(abe.Rotator)
	// The holder's device may have fetched a key of which the receipt is lost, or yet to come.
	mayHaveKey := h.Status == StatusEnrolled && h.Address.Kind() != 0
	switch {
	case h.hasKey() || mayHaveKey && rotates:
		return s.rotate(purpose, h.reach())
	case mayHaveKey:
		// No secret can change. But only a newer public.key shows a restored
		// backup for what it is, and that backup would give this holder a key.
		s.publicChanged()
	}
	return nil
}

// reach returns an address that covers every secret still in use that a key of
// h's may hold, or the zero address if only all secrets are sure to. Deleting an
// attribute can drop a whole clause from a key policy, and with it the trace of
// the clause's other attributes.
func (h *Holder) reach() abe.Address { return abe.Address{Attributes: h.Address.Attributes} }

// A tracer is a master key that can tell whose key has leaked, as Covercrypt's can.
// Naming that type would link Covercrypt into every authority.
type tracer interface {
	abe.MasterKey
	Trace(leaked abe.UserKey) (holder string, err error)
}

// Trace returns the name of the holder whose key has leaked.
func (a *Authority) Trace(leaked abe.UserKey) (string, error) {
	s, err := a.load()
	if err != nil {
		return "", err
	}
	master, err := capable[tracer](s, "trace a key")
	if err != nil {
		return "", err
	}
	return master.Trace(leaked)
}
