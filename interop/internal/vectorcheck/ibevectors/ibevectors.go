// Package ibevectors replays threshold identity-based vectors that were recorded
// from Fairblock's DistributedIBE.
//
// It follows what a user of those files has: the commitments, the shares and the
// identity give each partial key and then the identity's key, which opens the
// file. The intermediate values that a vector also lists are not compared.
package ibevectors

import (
	"bytes"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe/ibe/distibe"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
)

type vector struct {
	Threshold       int
	MasterPublicKey vectorcheck.Hex `json:"master_public_key"`
	Commitments     []vectorcheck.Hex
	Holders         []struct {
		Index      int
		Share      vectorcheck.Hex
		PartialKey vectorcheck.Hex `json:"partial_key"`
	}
	Identity              vectorcheck.Hex
	CombinedIndices       []int           `json:"combined_indices"`
	IdentityKey           vectorcheck.Hex `json:"identity_key"`
	Plaintext, Ciphertext vectorcheck.Hex
}

// Replay runs every case in a JSON file, which is UTF-8 without a byte-order
// mark. The error is vectorcheck.ErrLayout if the file is of no layout that it knows.
func Replay(data []byte) ([]vectorcheck.Result, error) {
	return vectorcheck.Cases(data, "combined_indices", (*vector).check)
}

func (v *vector) check() error {
	key, err := v.identityKey()
	if err != nil {
		return err
	}
	if err := vectorcheck.Same("identity_key", key.Bytes(), v.IdentityKey); err != nil {
		return err
	}
	var plaintext []byte
	r, err := distibe.Open(bytes.NewReader(v.Ciphertext), key)
	if err == nil {
		plaintext, err = io.ReadAll(r)
	}
	if err != nil {
		return fmt.Errorf("ciphertext: %w", err)
	}
	return vectorcheck.Same("plaintext", plaintext, v.Plaintext)
}

func (v *vector) identityKey() (*distibe.Key, error) {
	var commitments []byte
	for _, c := range v.Commitments {
		commitments = append(commitments, c...)
	}
	authority, err := distibe.ParseAuthority(commitments)
	if err != nil {
		return nil, err
	}
	if len(v.Commitments) != v.Threshold {
		return nil, fmt.Errorf("threshold: it is %d, and there are %d commitments", v.Threshold, len(v.Commitments))
	}
	if err := vectorcheck.Same("master_public_key", v.Commitments[0], v.MasterPublicKey); err != nil {
		return nil, err
	}
	partials := map[int]distibe.Partial{}
	for i, h := range v.Holders {
		partials[h.Index], err = authority.Extract(h.Index, h.Share, v.Identity)
		if err != nil {
			return nil, fmt.Errorf("holders[%d].share: %w", i, err)
		}
		if err := vectorcheck.Same(fmt.Sprintf("holders[%d].partial_key", i), partials[h.Index].Key, h.PartialKey); err != nil {
			return nil, err
		}
	}
	var chosen []distibe.Partial
	for _, index := range v.CombinedIndices {
		p, ok := partials[index]
		if !ok {
			return nil, fmt.Errorf("combined_indices: there is no holder %d", index)
		}
		chosen = append(chosen, p)
	}
	key, bad, err := authority.Combine(v.Identity, chosen...)
	if len(bad) > 0 {
		err = fmt.Errorf("holder %d's partial key does not verify", bad[0])
	}
	if err != nil {
		return nil, fmt.Errorf("combined_indices: %w", err)
	}
	return key, nil
}
