// Package keygen makes the files of "tarn keygen": an identity, the two halves
// of a pre-shared key, or a CA.
package keygen

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/internal/text/escape"
	"github.com/tarn/tarn/kem"
)

const (
	year                                  = 365 * 24 * time.Hour
	leafValidity, caValidity, maxValidity = year, 10 * year, 100 * year
	// clockSkew backdates certificates for devices whose clocks run behind.
	clockSkew = time.Hour
)

// A Request says what to make. Its errors speak of the command's flags.
type Request struct {
	Name     string
	Profile  edhoc.Profile
	Role     string    // "initiator", "responder" or ""
	Kid      []byte    // nil to derive one
	Kind     cred.Kind // 0 for the credential's default
	Peer     string    // the other holder of a pre-shared key
	CA       bool
	Issuer   *pki.Authority
	ValidFor time.Duration // 0 for the default
}

// A File is one result.
type File struct {
	Name, Description string
	Data              []byte
	Secret            bool
}

// Check refuses a request whose parts do not go together. It is told whether
// there will be an Issuer, so that it can run before any file is read.
func (r Request) Check(issued bool) error {
	certificate, psk := issued || r.CA, r.Profile.UsesPSK()
	switch {
	case !usable(r.Name) || r.Peer != "" && !usable(r.Peer):
		return errors.New("a name must be visible text that can stand in a file's name, with no slash")
	case strings.HasSuffix(r.Name, ".key") || strings.HasSuffix(r.Name, ".cred"):
		return fmt.Errorf("give the name %q alone; .key and .cred are added to it", strings.TrimSuffix(r.Name, filepath.Ext(r.Name)))
	case psk && (certificate || r.Kind != 0):
		return errors.New("a pre-shared key goes with none of --ca, --issuer and --send")
	case psk && (r.Peer == "" || r.Peer == r.Name):
		return fmt.Errorf("profile %v shares one key between two parties: name the other with --peer", r.Profile)
	case !psk && r.Peer != "":
		return errors.New("--peer is for pre-shared keys, as with --profile pq-psk")
	case r.CA && (r.Kind != 0 || r.Kid != nil), issued && r.Kid != nil:
		return errors.New("--kid does not apply to a certificate, nor --send to a CA")
	case r.Kind != 0 && issued != (r.Kind == cred.X5T || r.Kind == cred.X5Chain):
		return errors.New("--send takes x5chain or x5t with --issuer, and kid or kccs without")
	case r.ValidFor != 0 && !certificate:
		return errors.New("--valid-for is for certificates, so it needs --ca or --issuer")
	case r.ValidFor < 0 || r.ValidFor > maxValidity:
		return errors.New("--valid-for must be above zero, and at most 36500d")
	}
	_, err := r.role()
	return err
}

func usable(name string) bool {
	return strings.Trim(name, ". ") != "" && escape.Line(name) == name && !strings.ContainsAny(name, `/\`)
}

func (r Request) role() (edhoc.Role, error) {
	for _, role := range []edhoc.Role{edhoc.Initiator, edhoc.Responder} {
		if r.Role == role.String() {
			return role, nil
		}
	}
	if r.Role != "" {
		return 0, fmt.Errorf("--role is initiator or responder, not %q", r.Role)
	}
	if id := r.Profile.Method.ID; !r.CA && (id == 1 || id == 2) {
		return 0, fmt.Errorf("say with --role whether this key for method %s is the initiator's or the responder's", r.Profile.Method.Name)
	}
	return edhoc.Initiator, nil
}

// Generate returns the files, secret one first, for a request that passed Check.
func (r Request) Generate(now time.Time) ([]File, error) {
	switch {
	case (r.CA || r.Issuer != nil) && wallclock.Unset(now):
		return nil, fmt.Errorf("%w: it says %s", cred.ErrClockUnset, now.UTC().Format(time.RFC3339))
	case r.CA:
		return r.authority(now)
	case r.Profile.UsesPSK():
		return r.preSharedKey()
	}
	return r.identity(now)
}

func (r Request) identity(now time.Time) ([]File, error) {
	role, err := r.role()
	if err != nil {
		return nil, err
	}
	key, err := r.Profile.GenerateKey(role, r.Name, r.Kid)
	if err == nil {
		err = checkStorable(key)
	}
	if err == nil && r.Issuer != nil {
		key, err = r.certify(key, now)
	}
	if err == nil && r.Kind != 0 {
		key, err = key.WithKind(r.Kind)
	}
	if err == nil {
		err = r.checkMessageSize(key)
	}
	if err != nil {
		return nil, err
	}
	secret, err := r.keyFile(r.Name, key)
	if err != nil {
		return nil, err
	}
	public, err := r.publicFile(key)
	return []File{secret, public}, err
}

// checkStorable refuses a key of a KEM, such as BIKE, whose keys are safe for one use only.
func checkStorable(key *cred.Key) error {
	if private := key.Private().KEM; private != nil {
		if _, ok := private.(kem.ExportableKey); !ok {
			return fmt.Errorf("a key of %s is safe for one handshake only; use it with --method sig or psk", key.Credential().Algorithm())
		}
	}
	return nil
}

// checkMessageSize refuses a key whose credential and signature would not fit in message_2.
func (r Request) checkMessageSize(key *cred.Key) error {
	const otherFields = 64
	size := otherFields + r.Profile.Suite.KEM.Info().CiphertextSize + len(key.ID().Bytes())
	if signing := key.Private().Signing; signing != nil {
		size += signing.Public().Scheme().Info().SignatureSize
	}
	if size > edhoc.DefaultMaxMessageSize {
		return fmt.Errorf("sent as %v, this key needs handshake messages of about %d bytes, and the limit is %d; use --send x5t, or smaller signatures",
			key.ID().Kind(), size, edhoc.DefaultMaxMessageSize)
	}
	return nil
}

func (r Request) publicFile(key *cred.Key) (public File, err error) {
	c := key.Credential()
	public = File{Name: r.Name + ".cred", Description: fmt.Sprintf("public, sent as %v", key.ID()), Data: pki.EncodePEM(c.Chain()...)}
	if c.Chain() == nil {
		public.Data, err = c.MarshalPEM()
	} else {
		public.Description += validUntil(append([][]byte{r.Issuer.Certificate()}, c.Chain()...))
	}
	return public, err
}

// validUntil describes the end of a chain, which a CA can bring before the leaf's own.
func validUntil(chain [][]byte) string {
	var end time.Time
	for _, der := range chain {
		if c, err := pki.ParseCertificate(der); err == nil && (end.IsZero() || c.NotAfter.Before(end)) {
			end = c.NotAfter
		}
	}
	return ", valid until " + end.Format(time.DateOnly)
}

func (r Request) certify(key *cred.Key, now time.Time) (*cred.Key, error) {
	chain, err := r.Issuer.Issue(r.subject(key.Private().Public(), now, leafValidity))
	if err != nil {
		return nil, err
	}
	c, err := pki.Parse(chain...)
	if err != nil {
		return nil, err
	}
	certified, err := cred.NewKey(c, key.Private())
	if err != nil {
		return nil, err
	}
	return certified.WithProfile(key.Profile()), nil
}

func (r Request) subject(key cred.PublicKey, now time.Time, validity time.Duration) pki.Subject {
	return pki.Subject{
		Name: r.Name, Key: key, CA: r.CA,
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(cmp.Or(r.ValidFor, validity)),
	}
}

func (r Request) keyFile(stem string, key *cred.Key) (File, error) {
	data, err := key.MarshalPEM()
	description := fmt.Sprintf("secret, for %s; profile %v, %s", key.Credential().Name(), r.Profile, Standing(r.Profile))
	return File{stem + ".key", description, data, true}, err
}

// Standing says what someone who chooses a profile must know of it.
func Standing(p edhoc.Profile) string {
	const shake256 = -45
	switch {
	case p.Suite.AppHash == shake256:
		return p.Protection().String() + "; OSCORE cannot use its hash, so neither can the initiator and the responder"
	case p.Experimental():
		return p.Protection().String() + ", experimental"
	}
	return p.Protection().String()
}

func (r Request) preSharedKey() ([]File, error) {
	own, peer, err := r.Profile.GeneratePSK(r.Name, r.Peer, r.Kid)
	if err != nil {
		return nil, err
	}
	first, err1 := r.keyFile(r.Name, own)
	second, err2 := r.keyFile(r.Peer+"-"+r.Name, peer)
	return []File{first, second}, errors.Join(err1, err2)
}

func (r Request) authority(now time.Time) ([]File, error) {
	scheme := r.Profile.Suite.Signature
	key, err := scheme.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	var ca *pki.Authority
	var chain [][]byte
	if s := r.subject(cred.PublicKey{Signing: key.Public()}, now, caValidity); r.Issuer == nil {
		ca, err = pki.NewRoot(s.Name, key, s.NotBefore, s.NotAfter)
	} else if chain, err = r.Issuer.Issue(s); err == nil {
		ca, err = pki.NewAuthority(key, chain...)
	}
	if err != nil {
		return nil, err
	}
	protection := edhoc.Classical
	if scheme.Info().PostQuantum {
		protection = edhoc.PostQuantum
	}
	secret, err := ca.MarshalPEM()
	return []File{
		{r.Name + ".key", fmt.Sprintf("secret, a CA; %s, %v", scheme.Info().Name, protection), secret, true},
		{r.Name + ".cred", "public, the CA's certificate", pki.EncodePEM(ca.Certificate()), false},
	}, err
}
