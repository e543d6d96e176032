package capture

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/vectors"
	"github.com/tarn/tarn/interop/internal/parties"
	"github.com/tarn/tarn/interop/internal/vectorcheck/edhocvectors"
	"github.com/tarn/tarn/kem"
)

// A tracer is a recorder of one side's secrets.
type tracer struct {
	*Recorder
	text   strings.Builder
	vector []byte
}

func trace(h *edhoc.Handshake) *tracer {
	t := new(tracer)
	t.Recorder = New(Config{Server: h.Role() == edhoc.Responder, UnsafeSecrets: &t.text, UnsafeVector: func(_ string, data []byte) error {
		t.vector = data
		return nil
	}})
	t.Trace().UnsafeHandshake(h)
	return t
}

func replay(vector []byte) error {
	results, err := edhocvectors.Replay(vector)
	if err != nil {
		return err
	}
	return results[0].Err
}

func TestSecretsAreThoseOfRFC9529(t *testing.T) {
	var file struct{ Values map[string]vectors.Hex }
	vectors.Published(t, "edhoc/rfc9529_trace2.json", &file)
	v, letters := file.Values, [2]string{"i", "r"}
	messages := [][]byte{nil, v["message_1"], v["message_2"], v["message_3"], v["message_4"]}
	for role, letter := range letters {
		private := cred.PrivateKey{KEM: must.Get(kem.P256().ParsePrivateKey(v["sk_"+letter]))}
		e := must.Get(edhoc.NewEndpoint(edhoc.Config{
			Keys:     []*cred.Key{must.Get(cred.NewKey(must.Get(cred.ParseCCS(v["cred_"+letter])), private))},
			Trust:    must.Get(cred.NewSet(must.Get(cred.ParseCCS(v["cred_"+letters[1-role]])))),
			Message4: true, GreaseSuites: []int64{6},
		}))
		h := [2]*edhoc.Handshake{e.Initiate(v["c_i"]), e.Respond(func([]byte) []byte { return v["c_r"] })}[role]
		got, ephemeral := trace(h), v[[2]string{"x", "y"}[role]]
		h.DrawFrom(bytes.NewReader(ephemeral))
		for n := role; !h.Done(); n += 2 {
			must.Get(h.Next(messages[n]))
		}
		for shown, name := range map[string]string{
			"H(message_1)": "h_message_1", "input to TH_2": "th_2_input", "TH_2": "th_2", "TH_3": "th_3", "TH_4": "th_4",
			"input to TH_3": "th_3_input", "input to TH_4": "th_4_input", "G_XY": "g_xy", "G_RX": "g_rx", "G_IY": "g_iy",
			"PRK_2e": "prk_2e", "SALT_3e2m": "salt_3e2m", "PRK_3e2m": "prk_3e2m", "PRK_4e3m": "prk_4e3m", "PRK_out": "prk_out",
			"context_2": "context_2", "context_3": "context_3", "info for MAC_2": "mac_2_info", "info for MAC_3": "mac_3_info",
			"MAC_2": "mac_2", "Signature_or_MAC_3": "sig_or_mac_3", "CRED_R": "cred_r", "ID_CRED_I": "id_cred_i",
			"KEYSTREAM_2": "keystream_2", "PLAINTEXT_3": "plaintext_3", "A_3": "a_3", "K_3": "k_3", "IV_4": "iv_4",
			"message_4": "message_4", "PRK_exporter": "prk_exporter", "OSCORE Master Secret": "oscore_master_secret",
		} {
			if line := fmt.Sprintf("SECRET #1 %s (%d bytes) = %x\n", shown, len(v[name]), []byte(v[name])); !strings.Contains(got.text.String(), line) {
				t.Errorf("the %v lacks %s", h.Role(), line)
			}
		}
		// DrawFrom has gone around the record of the randomness.
		vector := bytes.Replace(got.vector, []byte(`"randomness": null`), fmt.Appendf(nil, `"randomness": "%x"`, []byte(ephemeral)), 1)
		must.Succeed(t, replay(vector))
	}
}

// converse runs a traced handshake, and damages the end of one message unless that is 0.
func converse(pair *parties.Pair, damaged int) (tracers [2]*tracer) {
	sides := [2]*edhoc.Handshake{
		must.Get(pair.Endpoint(edhoc.Initiator, true)).Initiate([]byte{1}),
		must.Get(pair.Endpoint(edhoc.Responder, true)).Respond(nil),
	}
	tracers = [2]*tracer{trace(sides[0]), trace(sides[1])}
	var message []byte
	for n, err := 1, error(nil); n == 1 || message != nil && err == nil; n++ {
		if message, err = sides[(n-1)%2].Next(message); n == damaged {
			message[len(message)-1] ^= 1
		}
	}
	tracers[0].Flush()
	tracers[1].Flush()
	return tracers
}

func TestLiveVectorsReplayAndHoldNoPrivateKey(t *testing.T) {
	for profile, kind := range map[string]cred.Kind{
		"classic": cred.KCCS, "classic-sig": cred.X5Chain, "sig-dh/2": cred.X5T, "sig/pq-edhoc": cred.KID,
		"kem=23/mlkem768+es256+a128gcm+sha256": cred.KID, "pq-ikr": cred.KID, "pq-psk": cred.KID,
	} {
		pair := must.Get(parties.New(must.Get(edhoc.ParseProfile(profile)), [2]cred.Kind{kind, kind}, 1))
		for _, damaged := range []int{0, 2, 3} {
			for role, got := range converse(pair, damaged) {
				if err := replay(got.vector); err != nil {
					t.Errorf("%s, role %d, message %d damaged: %v", profile, role, damaged, err)
				}
				key, written := pair.Keys[role], got.text.String()+string(got.vector)
				var secret []byte
				if key.PSK() != nil {
					secret, written = key.PSK().Secret, got.text.String()
				} else if k, ok := key.Private().KEM.(interface{ Secret() []byte }); ok {
					secret = k.Secret()
				} else {
					secret = key.Private().Signing.(interface{ Secret() []byte }).Secret()
				}
				if strings.Contains(written, fmt.Sprintf("%x", secret)) {
					t.Errorf("%s: the long-term key of role %d is shown", profile, role)
				}
			}
		}
	}
}

func TestAFailedHandshakeShowsTheFirstValueThatDiffers(t *testing.T) {
	pair := must.Get(parties.New(must.Get(edhoc.ParseProfile("classic-sig")), [2]cred.Kind{cred.KID, cred.KID}, 1))
	responder := converse(pair, 3)[edhoc.Responder]
	for _, want := range []string{"PRK_3e2m (", "message to be signed 2 (", "input to TH_3 (", "K_3 (", "A_3 (", "CIPHERTEXT_3 (", "fails: edhoc: message_3"} {
		if !strings.Contains(responder.text.String(), "SECRET #1 "+want) {
			t.Errorf("no line starts with %q", want)
		}
	}

	// An implementer puts another stack's values in place of ours.
	edited := func(edit func(*edhocvectors.Vector, map[string]string)) []byte {
		var file struct{ Vectors []*edhocvectors.Vector }
		must.Do(json.Unmarshal(responder.vector, &file))
		theirs := map[string]string{}
		edit(file.Vectors[0], theirs)
		must.Do(json.Unmarshal(must.Get(json.Marshal(theirs)), &file.Vectors[0].Intermediate))
		return must.Get(json.Marshal(file))
	}
	must.Fail(t, replay(edited(func(_ *edhocvectors.Vector, theirs map[string]string) {
		theirs["k_3"], theirs["th_3"] = "00", "00"
	})), "th_3: differs at byte")
	must.Fail(t, replay(edited(func(v *edhocvectors.Vector, _ map[string]string) { v.Live.KeyOutput[0] ^= 1 })), "is no signature")
	must.Fail(t, replay(edited(func(v *edhocvectors.Vector, _ map[string]string) { v.Live.Failure = "" })), "it does not decrypt")

	responder = converse(pair, 0)[edhoc.Responder]
	must.Fail(t, replay(edited(func(v *edhocvectors.Vector, _ map[string]string) {
		v.Live.Failure, v.Message4 = "made up", nil
	})), "accepts message_3")
}
