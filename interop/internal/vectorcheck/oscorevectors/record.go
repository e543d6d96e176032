package oscorevectors

import (
	"fmt"

	"github.com/plgd-dev/go-coap/v3/message"
	"github.com/plgd-dev/go-coap/v3/message/codes"

	"github.com/tarn/tarn/internal/crypto/aead"
	"github.com/tarn/tarn/internal/wire/coapmsg"
	"github.com/tarn/tarn/interop/internal/vectorcheck"
	"github.com/tarn/tarn/oscore"
)

// A Plan says which exchange to record.
type Plan struct {
	Name string

	aead      oscore.Algorithm
	hkdf      string
	idContext bool
	sequence  uint64
	request   message.Message
	responses []message.Message // each but the first has its own Partial IV
}

// Plans cover each pair of algorithms that an EDHOC suite gives OSCORE, and the
// options that Tarn's client and server use.
func Plans() []Plan {
	option := func(id message.OptionID, value string) message.Option {
		return message.Option{ID: id, Value: []byte(value)}
	}
	m := func(code codes.Code, payload string, options ...message.Option) message.Message {
		return message.Message{Code: code, Options: options, Payload: []byte(payload)}
	}
	path := option(message.URIPath, "temp")
	get, content := m(codes.GET, "", path), []message.Message{m(codes.Content, "21.5")}
	const ccm = oscore.AESCCM16_64_128
	return []Plan{
		{"get", ccm, "sha256", false, 0, get, content},
		{"get-a128gcm", oscore.A128GCM, "sha256", false, 1, get, content},
		{"get-a256gcm", oscore.A256GCM, "sha256", false, 255, get, content},
		{"get-a256gcm-sha384", oscore.A256GCM, "sha384", false, 256, get, content},
		{"get-chacha", oscore.ChaCha20Poly1305, "sha256", false, 1<<40 - 2, get, content},
		{"id-context", ccm, "sha256", true, 20, get, content},
		{"uri-host", ccm, "sha256", false, 2, m(codes.GET, "", option(message.URIHost, "r.example"), path), content},
		{"block1", ccm, "sha256", false, 3,
			m(codes.PUT, "the first block.", path, option(message.Block1, "\x08"), option(message.Size1, "\x20"), option(coapmsg.RequestTag, "\x01")),
			[]message.Message{m(codes.Continue, "", option(message.Block1, "\x08"))}},
		{"echo", ccm, "sha256", false, 4, m(codes.POST, "open", path, option(coapmsg.Echo, "freshness")), []message.Message{m(codes.Changed, "")}},
		{"observe", ccm, "sha256", false, 5, m(codes.GET, "", option(message.Observe, ""), path), []message.Message{
			m(codes.Content, "21.5", option(message.Observe, "")),
			m(codes.Content, "21.6", option(message.Observe, "")),
			m(codes.NotFound, ""),
		}},
	}
}

// Record draws a context from crypto/rand, and runs the exchange in it.
func Record(plan Plan) (_ *Vector, err error) {
	v := &Vector{
		AEAD: int(plan.aead), HKDF: plan.hkdf, MasterSecret: vectorcheck.Draw(16), MasterSalt: vectorcheck.Draw(8),
		ClientID: vectorcheck.Hex{0x25}, ServerID: vectorcheck.Hex{0x0a},
		Request: request{Sequence: plan.sequence, SendsKIDContext: plan.idContext, Exact: new(true)},
	}
	v.Name = fmt.Sprintf("%s-%x", plan.Name, v.MasterSecret[:2])
	if plan.idContext {
		v.IDContext = vectorcheck.Draw(8)
	}
	r := &run{Vector: v, alg: aead.ByID(v.AEAD)}
	keys, err := r.inputs().Derive()
	if err != nil {
		return nil, err
	}
	v.ClientKeyInfo, v.ServerKeyInfo, v.CommonIVInfo = infos(r.inputs())
	v.ClientKey, v.ServerKey, v.CommonIV = keys.Sender, keys.Recipient, keys.CommonIV
	if err := r.derive(); err != nil {
		return nil, err
	}

	plan.request.Type, plan.request.MessageID, plan.request.Token = message.Confirmable, 0x1000, message.Token(vectorcheck.Draw(2))
	if err := r.recordRequest(plan.request); err != nil {
		return nil, err
	}
	for i, m := range plan.responses {
		m.Type, m.MessageID, m.Token = message.Acknowledgement, plan.request.MessageID+int32(i), plan.request.Token
		if err := r.recordResponse(i, m); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (r *run) recordRequest(m message.Message) error {
	protected, _, err := r.client.ProtectRequest(m)
	if err != nil {
		return err
	}
	_, r.received, err = r.server.UnprotectRequest(protected)
	if err != nil {
		return err
	}
	r.partialIV = partialIV(&r.Request.Sequence)
	r.Request.forms, err = r.formsOf(protected, r.ClientKey, r.ClientID, r.partialIV)
	r.Request.Unprotected = encode(m)
	return err
}

func (r *run) recordResponse(i int, m message.Message) error {
	var recorded response
	id, number := r.ClientID, r.partialIV
	if i > 0 {
		m.Type, recorded.Sequence = message.NonConfirmable, new(uint64(i-1))
		id, number = r.ServerID, partialIV(recorded.Sequence)
	}
	if m.Options.HasOption(message.Observe) {
		recorded.OuterObserve = new(uint32(i + 1))
	}
	protected, err := r.received.ProtectResponse(withObserve(m, recorded.OuterObserve))
	if err != nil {
		return err
	}
	recorded.forms, err = r.formsOf(protected, r.ServerKey, id, number)
	recorded.Unprotected = encode(m)
	r.Responses = append(r.Responses, recorded)
	return err
}
