// Package covercrypt implements Covercrypt, a key encapsulation mechanism with
// hidden access policies, as a scheme for package abe.
//
// Most programs only pass [Scheme] to that package. By default an object is
// protected by both ML-KEM-512 and ristretto255, and is safe while either is.
//
// A right is a choice of at most one attribute from each dimension, and has a
// key pair. Each clause of a policy is one right, and a user key holds every
// right that its attributes satisfy. A structure has exponentially many rights,
// so a [MasterKey] derives their keys from a few seeds when they are needed, and
// [MasterKey.Slice] gives a device only the public keys that it seals under.
//
// Policies cannot use negation, and one clause cannot ask for two values of an
// unordered dimension.
//
// Encapsulations are those of Cosmian's cover_crypt 15.0.0, the reference
// implementation. [ImportCosmian], [DecryptCosmian] and [CosmianFormat] exchange
// keys and ciphertexts with it; they take this package's own key types, as
// [abe.ParseKeyFile] returns them. This package has not been audited.
//
// These faults of the reference are not reproduced:
//
//   - A new attribute can take the id, and so the keys, of a live one. A master or
//     public key in that state is refused on import.
//   - Old secrets are overlooked unless every right of the key has as many.
//   - A rekey enables a disabled attribute again.
//   - A refresh keeps a secret that was pruned, and fails on a key with a deleted right.
//   - D::A && D::B in a key policy means D::B. Tarn refuses it.
//
// Attributes that are added to an imported authority are hybrid if any was before.
package covercrypt

import (
	"crypto/sha3"
	"errors"
	"fmt"
	"strconv"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt/internal/core"
	"github.com/tarn/tarn/abe/covercrypt/internal/epochs"
	"github.com/tarn/tarn/abe/covercrypt/internal/wire"
	"github.com/tarn/tarn/internal/crypto/entropy"
)

// Scheme returns Covercrypt. Its keys are a [*MasterKey], a [*PublicKey] and a
// [*UserKey]. Setup needs a structure, and takes these options:
//
//	classic     "true" leaves out ML-KEM, and with it post-quantum protection
//	ml-kem      "512" (the default) or "768"
//	max-rights  the most rights in a whole public key, and the most secrets in
//	            a user key; 250000 by default
func Scheme() abe.Scheme { return scheme{} }

const defaultLimit = 250_000

type scheme struct{}

func (scheme) Describe() abe.Description {
	return abe.Description{
		ID:        abe.Covercrypt,
		Summary:   "hidden policies over a fixed structure; post-quantum (ML-KEM and ristretto255) unless classic",
		SealsTo:   abe.ByPolicy,
		IssuesFor: abe.ByAttributes | abe.ByPolicy,
		Order:     true,
		Options: []abe.Option{
			{Name: "classic", Switch: true, Usage: "leave out ML-KEM: smaller, but not post-quantum"},
			{Name: "ml-kem", Usage: "ML-KEM parameter `set`, 512 (default) or 768"},
			{Name: "max-rights", Usage: "greatest `number` of rights in a whole public key, and of secrets in a user key (default 250000)"},
		},
	}
}

func (s scheme) Setup(config abe.Config) (abe.MasterKey, error) {
	if err := s.Describe().Check(config); err != nil {
		return nil, err
	}
	if len(config.Structure.Dimensions()) == 0 {
		return nil, errors.New("covercrypt needs a structure that lists the dimensions and their values")
	}
	kem, limit, err := parseOptions(config.Options)
	if err != nil {
		return nil, err
	}
	master, err := core.GenerateMaster()
	if err != nil {
		return nil, err
	}
	m := &MasterKey{
		params:  params{tracers: master.Tracers, kem: kem, postQuantum: kem != core.Classic, layout: newLayout(config.Structure)},
		master:  master,
		macKey:  new([wire.MACKeySize]byte),
		history: new(epochs.History),
		limit:   limit,
	}
	entropy.Fill(m.macKey[:])
	m.history.Begin(0, m.space.All(), nil)
	m.nextID = m.unusedID()
	return m, nil
}

func parseOptions(options map[string]string) (kem core.KEM, limit int, err error) {
	kem, limit = core.MLKEM512, defaultLimit
	switch set, given := options["ml-kem"]; {
	case options["classic"] == "true" && given:
		return 0, 0, errors.New("options classic and ml-kem exclude each other")
	case options["classic"] == "true":
		kem = core.Classic
	case set == "768":
		kem = core.MLKEM768
	case given && set != "512":
		return 0, 0, fmt.Errorf("option ml-kem cannot be %q: it is 512 or 768", set)
	}
	if text, given := options["max-rights"]; given {
		n, err := strconv.ParseInt(text, 10, 32)
		if limit = int(n); err != nil || limit <= 0 {
			return 0, 0, fmt.Errorf("option max-rights cannot be %q: it is a number above zero", text)
		}
	}
	return kem, limit, nil
}

// authorityID is a hash of the tracers, which every key carries, so that keys
// of one authority agree on it even when they are imported one by one.
func authorityID(tracers *core.Tracers) abe.AuthorityID {
	b := []byte("tarn covercrypt v1 authority")
	for _, point := range tracers.Points() {
		b = append(b, point[:]...)
	}
	sum := sha3.Sum256(b)
	return abe.AuthorityID(sum[:])
}

// parseWith runs parse for each KEM, the likely one first, since a ciphertext
// does not name its KEM and a key with no hybrid right does not know it.
func parseWith(f core.Format, likely core.KEM, parse func(wire.Codec) error) error {
	first, second := core.MLKEM512, core.MLKEM768
	if likely == second {
		first, second = second, first
	}
	err := parse(wire.Codec{Format: f, KEM: first})
	if err != nil && parse(wire.Codec{Format: f, KEM: second}) == nil {
		return nil
	}
	return err
}

func parseEncapsulation(f core.Format, likely core.KEM, data []byte) (e *core.Encapsulation, err error) {
	err = parseWith(f, likely, func(c wire.Codec) (err error) {
		e, err = c.ParseEncapsulation(data)
		return err
	})
	return e, err
}
