package edhoc

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/vectors"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// A trace is a published run, with its values under the names of RFC 9529.
type trace struct {
	Values       map[string]vectors.Hex
	FirstAttempt map[string]vectors.Hex `json:"first_attempt"`
}

func readTrace(t *testing.T, name string) (tr trace) {
	t.Helper()
	vectors.Published(t, "edhoc/"+name+".json", &tr)
	return tr
}

// replay plays one role against the recorded messages, so that our two sides
// never meet. It checks each message and each intermediate value in the trace.
func (tr trace) replay(t *testing.T, h *Handshake, mustObserve string) *Session {
	t.Helper()
	v, seen := tr.Values, map[string][]byte{}
	h.UnsafeProbe(bytes.NewReader(v[[]string{"x", "y"}[h.role]]), func(name string, value []byte) { seen[name] = value })
	messages := [][]byte{nil, v["message_1"], v["message_2"], v["message_3"], v["message_4"], nil}
	for n := int(h.role); !h.Done(); n += 2 {
		out, err := h.Next(messages[n])
		for _, name := range slices.Sorted(maps.Keys(seen)) {
			if want, ok := v[name]; ok && !bytes.Equal(seen[name], want) {
				t.Errorf("%v: %s is %x, want %x", h.role, name, seen[name], want)
			}
		}
		if err != nil || !bytes.Equal(out, messages[n+1]) {
			t.Fatalf("%v: message_%d is %x (%v), want %x", h.role, n+1, out, err, messages[n+1])
		}
	}
	for name := range strings.FieldsSeq(mustObserve) {
		if seen[name] == nil || v[name] == nil {
			t.Errorf("%v: %s was not compared", h.role, name)
		}
	}
	return must.Get(h.Session())
}

const rfcValues = `message_1 message_2 message_3 message_4 id_cred_r cred_r id_cred_i cred_i h_message_1 th_2_input th_2 g_xy prk_2e context_2 mac_2_info mac_2 sig_or_mac_2 plaintext_2
	keystream_2_info keystream_2 ciphertext_2 th_3_input th_3 context_3 mac_3_info mac_3 sig_or_mac_3 plaintext_3 a_3
	k_3_info k_3 iv_3_info iv_3 ciphertext_3 th_4_input th_4 a_4 k_4_info k_4 iv_4_info iv_4 ciphertext_4
	prk_out_info prk_out prk_exporter `

func (tr trace) checkOSCORE(t *testing.T, s *Session, sender string) {
	t.Helper()
	for _, prefix := range []string{"", "ku_"} {
		o := must.Get(s.OSCORE())
		for name, got := range map[string][]byte{
			prefix + "oscore_master_secret": o.MasterSecret,
			prefix + "oscore_master_salt":   o.MasterSalt,
			sender:                          o.SenderID,
		} {
			if want := tr.Values[name]; !bytes.Equal(got, want) {
				t.Errorf("%s is %x, want %x", name, got, want)
			}
		}
		if !bytes.Equal(must.Get(s.Export(0, nil, 16)), o.MasterSecret) || o.AEAD != 10 || o.Hash != -16 {
			t.Errorf("the exporter or the algorithms disagree with %v", o)
		}
		if err := s.KeyUpdate(tr.Values["ku_context"]); err != nil {
			t.Fatal(err)
		}
	}
}

func (tr trace) responder(c Config) *Handshake {
	return must.Get(NewEndpoint(c)).Respond(func([]byte) []byte { return tr.Values["c_r"] })
}

func TestRFC9529SignaturesAndCertificates(t *testing.T) {
	tr := readTrace(t, "rfc9529_trace1")
	var keys [2]*cred.Key
	for role, x := range []string{"i", "r"} {
		private := cred.PrivateKey{Signing: must.Get(sig.Ed25519().ParsePrivateKey(tr.Values["sk_"+x]))}
		keys[role] = must.Get(must.Get(cred.NewKey(must.Get(pki.Parse(tr.Values["cert_"+x])), private)).WithKind(cred.X5T))
	}
	config := func(role Role) Config {
		trust := trusting(keys[role.other()])
		trust.Now = func() time.Time { return time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC) }
		return Config{Keys: keys[role : role+1], Trust: trust, Message4: true}
	}
	const values = rfcValues + "to_be_signed_2 to_be_signed_3"
	tr.checkOSCORE(t, tr.replay(t, must.Get(NewEndpoint(config(Initiator))).Initiate(tr.Values["c_i"]), values), "oscore_client_sender_id")
	tr.checkOSCORE(t, tr.replay(t, tr.responder(config(Responder)), values), "oscore_server_sender_id")
}

// staticDHPair has the keys of the second trace. Its initiator prefers suite 6, for which it needs a key of its own.
func staticDHPair(tr trace) *pair {
	var keys [2]*cred.Key
	for role, x := range []string{"i", "r"} {
		private := cred.PrivateKey{KEM: must.Get(kem.P256().ParsePrivateKey(tr.Values["sk_"+x]))}
		keys[role] = must.Get(cred.NewKey(must.Get(cred.ParseCCS(tr.Values["cred_"+x])), private))
	}
	preferred := must.Get(must.Get(ParseProfile("3/6")).GenerateKey(Initiator, "", nil))
	return &pair{
		{Keys: []*cred.Key{preferred, keys[Initiator]}, Trust: trusting(keys[Responder]), Message4: true},
		{Keys: keys[Responder:], Trust: trusting(keys[Initiator]), Message4: true},
	}
}

func TestRFC9529StaticDHAfterNegotiation(t *testing.T) {
	tr := readTrace(t, "rfc9529_trace2")
	p := staticDHPair(tr)
	first := tr.FirstAttempt
	if out, err := tr.responder(p[Responder]).Next(first["message_1"]); err == nil || !bytes.Equal(out, first["error"]) {
		t.Errorf("the first attempt gets %x (%v), want %x", out, err, first["error"])
	}

	// The trace's first G_X is a P-256 point under an X25519 suite, so only the rest can match.
	h := must.Get(NewEndpoint(p[Initiator])).Initiate(first["c_i"])
	msg := must.Get(h.Next(nil))
	if copy(msg[4:], first["g_x"]); !bytes.Equal(msg, first["message_1"]) {
		t.Errorf("the first message_1 is %x, want %x", msg, first["message_1"])
	}
	if out, err := h.Next(first["error"]); out != nil || err == nil {
		t.Fatalf("the error is answered with %x (%v)", out, err)
	}
	h = h.Retry()
	h.own().connID = tr.Values["c_i"]

	const values = rfcValues + "g_rx salt_3e2m_info salt_3e2m prk_3e2m g_iy salt_4e3m_info salt_4e3m prk_4e3m"
	tr.checkOSCORE(t, tr.replay(t, h, values), "oscore_client_sender_id")
	tr.checkOSCORE(t, tr.replay(t, tr.responder(p[Responder]), values), "oscore_server_sender_id")
}

func TestPSKDraftTrace(t *testing.T) {
	tr := readTrace(t, "psk_draft")
	v := tr.Values
	v["c_r"], v["plaintext_2"], v["keystream_2"] = v["c_r_cbor"], v["plaintext_2a"], v["keystream_2a"]
	credentials := [2]*cred.Credential{must.Get(cred.ParseCCS(v["cred_i"])), must.Get(cred.ParseCCS(v["cred_r"]))}
	config := func(role Role) Config {
		key := must.Get(cred.NewPSK(credentials[role], cred.PSK{Secret: v["psk"], Kid: v["kid"], Hash: -16, Peer: credentials[role.other()]}))
		return Config{Keys: []*cred.Key{key.WithProfile("psk/2")}, Message4: true}
	}
	for _, h := range []*Handshake{must.Get(NewEndpoint(config(Initiator))).Initiate(v["c_i_cbor"]), tr.responder(config(Responder))} {
		s := tr.replay(t, h, `h_message_1 th_2 g_xy prk_2e plaintext_2 keystream_2 th_3 salt_4e3m prk_4e3m k_3 iv_3
			keystream_3a plaintext_3a th_4 k_4 iv_4 prk_out prk_exporter`)
		// The trace derives 16 bytes, where the draft's text and Resumption take the hash length.
		resumption := must.Get(s.Resumption()).PSK()
		if !bytes.Equal(must.Get(s.Export(2, nil, 16)), v["r_psk"]) || !bytes.Equal(resumption.Kid, v["r_kid"]) ||
			!bytes.Equal(resumption.Secret, must.Get(s.Export(2, nil, 32))) {
			t.Errorf("%v: wrong resumption values", h.role)
		}
	}
}

func TestRFC9529InvalidMessages(t *testing.T) {
	var file struct {
		Cases []struct {
			Section, Kind string
			Hex           vectors.Hex
		}
	}
	vectors.Published(t, "edhoc/rfc9529_invalid.json", &file)
	// Each must be refused for its own flaw, not for a MAC or suite that happens to be wrong too.
	reasons := map[string]string{
		"4.1.1": "found an array", "4.1.2": "must be sent as an integer", "4.1.3": "an array of 1",
		"4.1.4": "found a text string", "4.1.5": "surplus", "4.1.6": "compact form", "4.1.7": "must be sent as an integer",
		"4.2.1": "P-384 needs 48", "4.2.2": "not a point", "4.2.3": "not a point", "4.2.4": "low order",
		"4.2.5": "4 bytes where 8 belong", "4.2.6": "has 31 bytes", "4.3.1": "shortest form", "4.3.2": "indefinite",
	}
	if len(file.Cases) != len(reasons) {
		t.Fatalf("read %d cases, want %d", len(file.Cases), len(reasons))
	}
	for _, c := range file.Cases {
		profile := map[string]string{"4.2.1": "dh/24", "4.2.4": "dh/0"}[c.Section]
		if profile == "" {
			profile = "dh/2"
		}
		r, msg := newPair(profile).start(), []byte(c.Hex)
		switch c.Kind {
		case "message_1":
			r.until(1)
		case "message_2":
			r.until(2)
		case "plaintext_2":
			msg = r.until(1).forgeMessage2(c.Hex)
		}
		victim := r.side[r.turn()]
		out, err := victim.Next(msg)
		if err == nil || !strings.Contains(err.Error(), reasons[c.Section]) || victim.Done() {
			t.Errorf("%s: got %v, want a refusal with %q", c.Section, err, reasons[c.Section])
		}
		if e, ok := ParseErrorMessage(out); !ok || e.Code != CodeUnspecified || errors.Is(err, ErrInternal) {
			t.Errorf("%s: answered with %x (%v)", c.Section, out, err)
		}
	}
}

// forgeMessage2 has the responder encrypt a plaintext of the test's choosing.
func (r *run) forgeMessage2(plaintext []byte) []byte {
	h := r.side[Responder]
	h.message = 1
	if err := h.read(r.last()); err != nil {
		panic(err)
	}
	r.messages = append(r.messages, h.sealMessage2(must.Get(h.startMessage2()), plaintext))
	return r.last()
}
