package responder

import (
	"bytes"
	"iter"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
)

func TestAnEmptyDistrustIsToldFromNone(t *testing.T) {
	if must.Get(readText(t, t.TempDir(), []byte("distrust = []"))).Distrust == nil {
		t.Error("a reload would refuse it")
	}
}

func TestDistrustEndsSessionsObservationsAndWhatIsStored(t *testing.T) {
	site := newSite(t, 2)
	c, list := site.config(), filepath.Join(site.dir, "distrust.txt")
	must.Succeed(t, os.WriteFile(list, nil, 0o600))
	c.Distrust = []string{list}
	r := site.startWith(optionsOf(&c))
	stolen, other := site.client(0, r.URLs[0][0]), site.client(1, r.URLs[0][0])
	must.Get(bodyOf(other.Put(t.Context(), "/objects/x", strings.NewReader("1"))))
	next, stop := iter.Pull2(stolen.Observe(must.Get(coap.NewRequest(t.Context(), coap.GET, "/objects/x", nil))))
	defer stop()
	resp, err, _ := next()
	must.Get(bodyOf(resp, err))

	fingerprint := strings.ToUpper(site.devices[0].Credential().Fingerprint().String())
	must.Succeed(t, os.WriteFile(list, []byte("\ufeff# stolen\r\n "+fingerprint+" # from the van\r\n"), 0o600))
	must.Succeed(t, r.Reload())
	if n := r.server.Stats().Sessions; n != 1 {
		t.Errorf("%d sessions are left", n)
	}
	eventually(t, "the observation ends", func() bool { return r.server.Stats().Observers == 0 })

	must.Succeed(t, os.WriteFile(list, []byte(fingerprint+"\nabc\n"), 0o600))
	must.Fail(t, r.Reload(), "line 2 is not a fingerprint")

	c.Distrust = nil // as in a file that is cut short
	must.Fail(t, r.Reload(), "distrust is no longer set")

	must.Succeed(t, r.Close())
	if left := site.start(c).server.Sessions(); len(left) != 1 || left[0].Peer.Name != "sensor-1" {
		t.Errorf("after a restart without the distrust there are %v", left)
	}
}

// TestAHostThatRefusesTheOldKeyIsShownTheNew plays a device that knows only RFC 9528.
func TestAHostThatRefusesTheOldKeyIsShownTheNew(t *testing.T) {
	site := newSite(t, 1)
	next := must.Get(must.Get(edhoc.ParseProfile(edhoc.DefaultProfile)).GenerateKey(edhoc.Responder, "gateway", nil))
	c := site.config()
	c.OldKeys, c.Keys = c.Keys, []string{filepath.Join(site.dir, "new.key")}
	must.Succeed(t, os.WriteFile(c.Keys[0], must.Get(next.MarshalPEM()), 0o600))
	address := strings.TrimPrefix(site.start(c).URLs[0][0], "coap://")
	device := must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: site.devices, Trust: must.Get(cred.NewSet(next.Credential()))}))

	for attempt, accepted := range []bool{false, true, true} {
		socket := must.Get(net.Dial("udp", address))
		defer socket.Close()
		must.Succeed(t, socket.SetDeadline(time.Now().Add(patience)))
		post := func(id byte, payload []byte) []byte {
			must.Get(socket.Write(append([]byte{0x40, 2, byte(attempt), id}, "\xbb.well-known\x05edhoc\xff"+string(payload)...)))
			reply := make([]byte, 1500)
			_, body, _ := bytes.Cut(reply[:must.Get(socket.Read(reply))], []byte{0xff})
			return body
		}
		h := device.Initiate(edhoc.ConnID(0))
		if _, err := h.Next(post(1, append([]byte{0xf5}, must.Get(h.Next(nil))...))); (err == nil) != accepted {
			t.Fatalf("attempt %d: %v", attempt+1, err)
		}
		if cr, _ := h.PeerConnID(); !accepted {
			post(2, append(edhoc.AppendConnID(nil, cr), edhoc.CodeUnknownCredential, 0xf5))
		}
	}
}
