package cred

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/small"
)

// The PEM types of Tarn's own files. docs/formats.md has their CDDL.
const (
	CredentialPEMType = "TARN CREDENTIAL"
	KeyPEMType        = "TARN SECRET KEY"
)

// Version 2 adds a certificate's hosts and purpose. It is written only for a
// credential that has either or was validated to an anchor, so that every release
// reads all other files.
const (
	version1, certificateFields1 = 1, 8
	version2, certificateFields2 = 2, 10
)

func (c *Credential) version() uint64 {
	validatedInFull := c.anchor != Fingerprint{} && !c.incomplete
	if len(c.hosts) > 0 || c.purpose != ClientOrServer || validatedInFull {
		return version2
	}
	return version1
}

func (k *Key) version() uint64 {
	if k.psk != nil {
		return max(k.credential.version(), k.psk.Peer.version())
	}
	return k.credential.version()
}

func wrongVersion(version uint64) error {
	return fmt.Errorf("its content is not that of format version %d", version)
}

// MarshalBinary returns the credential in a versioned form that Parse reads.
func (c *Credential) MarshalBinary() ([]byte, error) {
	return c.appendRecord(cbor.AppendUint(cbor.AppendArray(nil, 2), c.version())), nil
}

// MarshalPEM returns MarshalBinary's result as PEM: the contents of a .cred file.
func (c *Credential) MarshalPEM() ([]byte, error) {
	b, err := c.MarshalBinary()
	return pem.EncodeToMemory(&pem.Block{Type: CredentialPEMType, Bytes: b}), err
}

// Parse reads what Credential.MarshalBinary or MarshalPEM wrote. That includes
// findings about a certificate, so the data must come from one's own storage or
// operator, never from a peer.
func Parse(data []byte) (*Credential, error) { return AllSchemes().Parse(data) }

// Parse is the function of that name, for a program that knows only these schemes.
func (s Schemes) Parse(data []byte) (*Credential, error) {
	r, version, err := open(data, CredentialPEMType, 2)
	if err != nil {
		return nil, err
	}
	c := s.readRecord(r)
	if c != nil && c.version() != version {
		r.Fail(wrongVersion(version))
	}
	if err := r.Close(); err != nil {
		return nil, fmt.Errorf("cred: damaged credential: %w", err)
	}
	return c, nil
}

// MarshalPEM returns the contents of a .key file, secret included. It fails for a
// private key that cannot be exported, and a key of an application's own scheme needs
// [Schemes.ParseKey] to read it. It is not MarshalText, which loggers call unasked.
func (k *Key) MarshalPEM() ([]byte, error) {
	b := cbor.AppendText(cbor.AppendUint(cbor.AppendArray(nil, 5), k.version()), k.profile)
	b = k.credential.appendRecord(b)
	b = append(b, k.id.raw...)
	if k.psk != nil {
		b = cbor.AppendBytes(cbor.AppendArray(b, 4), k.psk.Secret)
		b = cbor.AppendBool(cbor.AppendInt(b, int64(k.psk.Hash)), k.psk.Classical)
		b = k.psk.Peer.appendRecord(b)
	} else {
		secret := k.private.secret()
		if secret == nil {
			return nil, fmt.Errorf("cred: the private key of %v cannot be exported", k.credential)
		}
		b = cbor.AppendBytes(b, secret)
		clear(secret)
	}
	defer clear(b)
	return pem.EncodeToMemory(&pem.Block{Type: KeyPEMType, Bytes: b}), nil
}

// ParseKey reads what Key.MarshalPEM wrote, with or without its PEM armour.
func ParseKey(data []byte) (*Key, error) { return AllSchemes().ParseKey(data) }

// ParseKey is the function of that name, for a program that knows only these
// schemes. They must include all that the key's profile uses.
func (s Schemes) ParseKey(data []byte) (*Key, error) {
	r, version, err := open(data, KeyPEMType, 5)
	if err != nil {
		return nil, err
	}
	profile := r.Text()
	k, err := s.readKey(r)
	if err == nil && k.version() != version {
		err = wrongVersion(version)
	}
	if !small.Build && errors.Is(err, errNoScheme) {
		return nil, fmt.Errorf("cred: %w; the key's profile is %q", err, profile)
	}
	if err != nil {
		return nil, fmt.Errorf("cred: damaged key: %w", err)
	}
	return k.WithProfile(profile), nil
}

func (s Schemes) readKey(r *cbor.Reader) (*Key, error) {
	c := s.readRecord(r)
	id, err := ParseID(r.Raw())
	if err != nil {
		r.Fail(err)
	}
	if r.Peek() == cbor.Array {
		r.FixedArray(4)
		psk := PSK{Kid: id.value, Secret: r.Bytes(), Hash: int(r.Int()), Classical: r.Bool(), Peer: s.readRecord(r)}
		if err := r.Close(); err != nil {
			return nil, err
		}
		return NewPSK(c, psk)
	}
	secret := r.Bytes()
	if err := r.Close(); err != nil {
		return nil, err
	}
	private, err := c.key.privateKey(secret)
	if err != nil {
		return nil, err
	}
	k, err := NewKey(c, private)
	if err != nil {
		return nil, err
	}
	if c.key.kty == ktyAKP && c.key.parsed.KEM != nil {
		// The two are equal, and an ML-KEM key takes kilobytes once it is expanded.
		c.key.parsed.KEM = private.KEM.Public()
		c.key.public = c.key.parsed.KEM.Bytes()
	}
	return k.WithID(id)
}

// open takes off any armour and reads the head of a versioned array.
func open(data []byte, pemType string, items int) (_ *cbor.Reader, version uint64, _ error) {
	if cbor.NewReader(data).Peek() != cbor.Array {
		if small.Build {
			return nil, 0, fmt.Errorf("cred: %w", small.Lacks("PEM"))
		}
		block, rest := pem.Decode(bytes.TrimPrefix(data, []byte("\ufeff")))
		if block == nil || block.Type != pemType || bytes.Contains(rest, []byte("-----BEGIN ")) {
			return nil, 0, fmt.Errorf("cred: expected one PEM block of type %s, in UTF-8 and not indented; package keyfile reads other forms", pemType)
		}
		data = block.Bytes
	}
	r := cbor.NewReader(data)
	n, version := r.Array(), r.Uint()
	switch {
	case r.Err() == nil && version != version1 && version != version2:
		return nil, 0, fmt.Errorf("cred: format version %d is not known to this release, which reads up to version %d", version, version2)
	case n != items:
		r.Fail(fmt.Errorf("it is not a %s", pemType))
	}
	return r, version, nil
}

// appendRecord writes what was learned from a certificate beside its bytes, so
// that reading it back needs no X.509 parser.
func (c *Credential) appendRecord(b []byte) []byte {
	b = appendTexts(cbor.AppendArray(b, 3), c.names)
	if c.kid == nil {
		b = cbor.AppendNull(b)
	} else {
		b = cbor.AppendBytes(b, c.kid)
	}
	if c.chain == nil {
		return cbor.AppendBytes(b, c.raw)
	}
	fields := certificateFields1
	if c.version() == version2 {
		fields = certificateFields2
	}
	b = cbor.AppendArray(cbor.AppendArray(b, fields), len(c.chain))
	for _, der := range c.chain {
		b = cbor.AppendBytes(b, der)
	}
	b = c.key.append(b, nil)
	b = cbor.AppendBool(cbor.AppendBool(b, !c.key.forbidden.kem), !c.key.forbidden.signing)
	b = cbor.AppendInt(cbor.AppendInt(b, c.notBefore.Unix()), c.notAfter.Unix())
	b = cbor.AppendBool(cbor.AppendBytes(b, c.anchor[:]), c.classicalChain)
	if fields == certificateFields2 {
		b = cbor.AppendUint(appendTexts(b, c.hosts), uint64(c.purpose))
	}
	return b
}

func appendTexts(b []byte, texts []string) []byte {
	b = cbor.AppendArray(b, len(texts))
	for _, text := range texts {
		b = cbor.AppendText(b, text)
	}
	return b
}

func readTexts(r *cbor.Reader) (texts []string) {
	for range r.Array() {
		texts = append(texts, r.Text())
	}
	return texts
}

// readRecord returns nil only after r has failed.
func (s Schemes) readRecord(r *cbor.Reader) *Credential {
	r.FixedArray(3)
	names := readTexts(r)
	var kid []byte
	if !r.Null() {
		kid = bytes.Clone(r.Bytes())
	}
	read := s.readCCS
	if r.Peek() == cbor.Array {
		read = s.readCertificate
	}
	c, err := read(r)
	if err != nil {
		r.Fail(err)
		return nil
	}
	c.names, c.kid = names, kid
	return c
}

func (s Schemes) readCCS(r *cbor.Reader) (*Credential, error) { return s.parseCCS(r.Bytes()) }

func (s Schemes) readCertificate(r *cbor.Reader) (*Credential, error) {
	if small.Build {
		return nil, small.Lacks("X.509")
	}
	var cert Certificate
	fields := r.Array()
	if fields != certificateFields1 && fields != certificateFields2 {
		r.Fail(fmt.Errorf("a certificate has %d fields", fields))
	}
	for range r.Array() {
		cert.Chain = append(cert.Chain, r.Bytes())
	}
	key, keyErr := s.readPublicKey(parseLabelled(r.Raw()))
	key.forbidden = forbidden{kem: !r.Bool(), signing: !r.Bool()}
	cert.NotBefore, cert.NotAfter = time.Unix(r.Int(), 0), time.Unix(r.Int(), 0)
	cert.Anchor, cert.ClassicalChain = Fingerprint(r.FixedBytes(len(cert.Anchor))), r.Bool()
	if fields == certificateFields2 {
		cert.Hosts = readTexts(r)
		purpose := r.Uint()
		if purpose > uint64(ServerOnly) {
			r.Fail(fmt.Errorf("the purpose %d is not known", purpose))
		}
		cert.Purpose = Purpose(purpose)
	}
	if err := errors.Join(keyErr, r.Err()); err != nil {
		return nil, err
	}
	usable, err := key.forbidden.fromPublic(key.parsed)
	if err != nil || len(cert.Chain) == 0 || key.kty == ktySymmetric {
		return nil, errors.New("a certificate needs its encoding and a key")
	}
	key.parsed = usable
	c := s.newCertificate(cert, key)
	c.incomplete = fields == certificateFields1 && c.anchor != Fingerprint{}
	return c, nil
}
