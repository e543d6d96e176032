package edhoc

import (
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/oscore"
)

func TestSessionGivesOneOSCOREContextForEachKey(t *testing.T) {
	i, r := newPair("classic").start().sessions(t)
	context := must.Get(i.OSCOREContext())
	if must.Get(i.OSCOREContext()) != context {
		t.Error("a second call made a second context, which would repeat nonces")
	}
	// The other side is set up by hand, from the parameters that the RFC's traces check.
	p := must.Get(r.OSCORE())
	server := must.Get(oscore.NewContext(oscore.Config{
		MasterSecret: p.MasterSecret, MasterSalt: p.MasterSalt, SenderID: p.SenderID, RecipientID: p.RecipientID,
		AEAD: oscore.Algorithm(p.AEAD), Hash: p.HKDF(),
	}))
	accepted := func(c *oscore.Context) bool {
		request, _, err := c.ProtectRequest(message.Message{Code: codes.GET})
		must.Succeed(t, err)
		_, _, err = server.UnprotectRequest(request)
		return err == nil
	}
	if !accepted(context) {
		t.Error("the peer refused a request")
	}
	must.Succeed(t, i.KeyUpdate([]byte("update")))
	if updated := must.Get(i.OSCOREContext()); updated == context || accepted(updated) {
		t.Error("the context outlasted a key update")
	}
	i.Erase()
	if _, err := i.OSCOREContext(); err == nil {
		t.Error("an erased session gave a context")
	}
}
