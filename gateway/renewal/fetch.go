package renewal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

// ask returns the answer of one of the resources, which is empty if there is no news.
func (k *Keeper) ask(ctx context.Context, resource string, body []byte) ([]byte, *coap.Peer, error) {
	req, err := coap.NewRequest(ctx, coap.POST, "/"+Root+"/"+resource, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	req.Idempotent = true
	resp, err := k.Client.Do(req)
	if err != nil {
		return nil, nil, err
	}
	if resp.Code == coap.NotFound { // It renews nothing.
		return nil, resp.Peer, nil
	}
	if err := resp.Err(); err != nil {
		return nil, nil, err
	}
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer+1))
	if len(answer) > maxAnswer {
		return nil, nil, fmt.Errorf("the answer is over the limit of %d bytes", maxAnswer)
	}
	return answer, resp.Peer, err
}

// sendsChain reports whether peers can accept a certificate of this key that they have not
// been given. With x5t they cannot.
func sendsChain(key *cred.Key) bool { return key.ID().Kind() == cred.X5Chain }

// RenewCertificate asks the server for a newer certificate, and reports whether it had one.
// That is saved in the file of the old one and taken into use, if it is for the same name
// and key, valid now, and signed by the key that signed the old one.
func (k *Keeper) RenewCertificate(ctx context.Context) (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	renewed, err := k.renewCertificate(ctx)
	if err != nil {
		return false, fmt.Errorf("renewing our certificate: %w", err)
	}
	return renewed, nil
}

func (k *Keeper) renewCertificate(ctx context.Context) (bool, error) {
	if _, err := k.describeFiles(); err != nil {
		return false, err
	}
	answer, server, err := k.ask(ctx, certificateResource, nil)
	if err != nil || len(answer) == 0 {
		return false, err
	}
	r := cbor.NewReader(answer)
	offer := readCertificates(r)
	if err := r.Close(); err != nil {
		return false, err
	}
	keys := k.Identity.EDHOC.Keys()
	i := slices.IndexFunc(keys, func(key *cred.Key) bool { return key.Credential().Fingerprint() == server.Local })
	if i < 0 || !sendsChain(keys[i]) {
		return false, errors.New("only a certificate that is sent as x5chain can be renewed over the air")
	}
	chain, err := pki.Refresh(keys[i].Credential().Chain(), offer, wallclock.Now())
	if errors.Is(err, pki.ErrNotRenewed) {
		// The session may be older than our file, and then the server knows only the certificate before.
		return false, k.Client.Reauthenticate(ctx)
	}
	if err != nil {
		return false, err
	}
	next, err := keyfile.Recertify(keys[i], chain)
	if err != nil {
		return false, err
	}
	path, err := keyfile.ReplaceChain(chain, k.Settings.Keys...)
	if err != nil {
		return false, err
	}
	k.changedf("renewed the certificate in %s: valid until %s", path, next.Credential().NotAfter().UTC().Format(time.DateOnly))
	return true, k.reload(ctx)
}

func digest(c *cred.Credential) []byte {
	sum := sha256.Sum256(c.Bytes())
	return sum[:]
}

// pins reports whether a server is trusted for itself. One under a CA has nothing to teach.
func (k *Keeper) pins(server *cred.Credential) bool {
	return slices.ContainsFunc(k.Identity.Trust.Credentials(), server.Equal)
}

// LearnSuccessor asks the server for the credential that is replacing its own, and reports
// whether it had one. That takes the old one's place in its file, once the server has made a
// handshake with it. It must be of the same algorithm, and is trusted under no other name.
func (k *Keeper) LearnSuccessor(ctx context.Context) (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	learned, err := k.learnSuccessor(ctx)
	if err != nil {
		return false, fmt.Errorf("learning the server's new key: %w", err)
	}
	return learned, nil
}

func (k *Keeper) learnSuccessor(ctx context.Context) (bool, error) {
	if _, err := k.describeFiles(); err != nil {
		return false, err
	}
	var known []byte
	if server := k.server.Load(); server != nil {
		known = digest(server)
	}
	answer, server, err := k.ask(ctx, successorResource, known)
	if err != nil || len(answer) == 0 || !k.pins(server.Credential) {
		return false, err
	}
	old := server.Credential
	next, err := parseCredential(answer)
	if err != nil || next.Equal(old) {
		return false, err
	}
	if next, err = k.vet(next, old); err != nil {
		return false, err
	}
	path, err := k.adopt(ctx, next, old)
	if err == nil {
		k.changedf("learned the new key of %v, %.16s, and saved it in %s", next, next.Fingerprint(), path)
	}
	// This also takes back the trust that a failed trial was given.
	return err == nil, errors.Join(err, k.reload(ctx))
}

// vet returns next as it may be trusted in the place of old.
func (k *Keeper) vet(next, old *cred.Credential) (*cred.Credential, error) {
	otherHost := func(host string) bool { return !slices.Contains(old.Hosts(), host) }
	switch {
	case next.Algorithm() != old.Algorithm():
		return nil, fmt.Errorf("a key of %s cannot take the place of one of %s", next.Algorithm(), old.Algorithm())
	case k.Identity.Trust.Distrusts(next.Fingerprint()) || k.Identity.Anchors().Revoked(next.Chain()):
		return nil, errors.New("it is distrusted or revoked")
	case slices.ContainsFunc(next.Hosts(), otherHost):
		return nil, errors.New("its certificate is for hosts that the old one is not for")
	case next.Name() != old.Name():
		next = next.WithName(old.Name())
	}
	if name := old.Name(); next.HasName(name) && !old.HasName(name) {
		return nil, fmt.Errorf("it would be trusted as %q, which is only a common name in the old certificate", name)
	}
	return next, nil
}

// adopt saves next once the server has shown that it has the secret key, and that our own
// key can make a session with it. Meanwhile both are trusted, so other requests go on.
func (k *Keeper) adopt(ctx context.Context, next, old *cred.Credential) (path string, err error) {
	trial, err := k.Settings.Load(0)
	if err != nil {
		return "", err
	}
	both, err := trial.Trust.With(next)
	if err != nil {
		return "", err
	}
	trial.Trust.Replace(both)
	if err := k.Identity.Replace(trial); err != nil {
		return "", err
	}
	if err := k.Client.Reauthenticate(ctx); err != nil {
		return "", err
	}
	session, err := k.Client.Connect(ctx)
	if err != nil {
		return "", err
	}
	if !session.Peer.Credential.Equal(next) {
		return "", errors.New("the server has not shown that it holds the key")
	}
	keep := []*cred.Credential{next}
	if k.Settings.Reverse { // There a client cannot try again for another key.
		keep = append(keep, old)
	}
	return keyfile.ReplaceTrusted(old, keep, k.Settings.Trust...)
}
