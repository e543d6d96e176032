package proofs

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha512"
	"crypto/subtle"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/test/must"
)

// The models' own text is computed here, with real algorithms, on the inputs of a
// real handshake. Each line must give what package edhoc derived or sent.
func TestTheModelsComputeWhatTheCodeDoes(t *testing.T) {
	for _, method := range []string{"kem", "ikr"} {
		for role, trace := range traceHandshake(t, method) {
			process := method + "_" + edhoc.Role(role).String()
			t.Run(process, func(t *testing.T) {
				_, body, _ := strings.Cut(read("method_"+method+".pvl"), "\nlet "+process+"(")
				body, _, _ = strings.Cut(body, "\nlet ")
				checkProcess(t, body, trace)
			})
		}
	}
}

var (
	equation = regexp.MustCompile(`(?m)^ +(?:let (.+) = (.+) in|if (\w+) = (\w+) then)$`)
	token    = regexp.MustCompile(`\w*\(|\w+|\)`)

	// These lines give the inputs of the key schedule, which are taken from the trace.
	input = regexp.MustCompile(`^(encapsulate|decapsulate|lookup|pk)\(`)

	// The model must have a line for each value of the trace that is named like this.
	derived = regexp.MustCompile(`^(h_message|th|salt|prk|keystream|k|iv|mac)_[a-z0-9]+$`)
)

func checkProcess(t *testing.T, body string, trace values) {
	t.Helper()
	computed := map[string]bool{}
	for _, m := range equation.FindAllStringSubmatch(body, -1) {
		left, right := strings.ReplaceAll(m[1]+m[3], ": bitstring", ""), m[2]+m[4]
		if input.MatchString(right) {
			continue
		}
		want := trace.evaluate(left, 0)
		if got := trace.evaluate(right, len(want.bytes)); !bytes.Equal(got.bytes, want.bytes) {
			t.Errorf("the code does not compute %s as %s", left, right)
		}
		computed[left] = true
	}
	for name := range trace {
		if derived.MatchString(name) && !computed[name] {
			t.Errorf("the model does not compute %s", name)
		}
	}
}

// A value is the content of a CBOR byte string, or else a sequence of encoded items.
type value struct {
	bytes    []byte
	isString bool
}

func byteString(b []byte) value { return value{b, true} }
func sequence(b []byte) value   { return value{b, false} }

func (v value) encoded() []byte {
	if v.isString {
		return cbor.AppendBytes(nil, v.bytes)
	}
	return v.bytes
}

// values are what one side of a handshake saw, by their names in the model.
type values map[string]value

// evaluate computes a term of the model. A KDF in it gives size bytes.
func (v values) evaluate(term string, size int) value {
	tokens := token.FindAllString(term, -1)
	var next func() value
	next = func() value {
		name, isCall := strings.CutSuffix(tokens[0], "(")
		tokens = tokens[1:]
		if !isCall {
			return v.atom(name)
		}
		var args []value
		for tokens[0] != ")" {
			args = append(args, next())
		}
		tokens = tokens[1:]
		return apply(name, args, size)
	}
	return next()
}

func (v values) atom(name string) value {
	if label, err := strconv.ParseInt(name, 10, 64); err == nil {
		return sequence(cbor.AppendInt(nil, label))
	}
	found, ok := v[name]
	if !ok {
		panic("the trace has no " + name)
	}
	return found
}

// apply computes a function of the model, or a tuple if it has no name, as suite mlkem1024 does.
func apply(function string, args []value, size int) value {
	var raw, encoded [][]byte
	for _, arg := range args {
		raw, encoded = append(raw, arg.bytes), append(encoded, arg.encoded())
	}
	switch function {
	case "":
		return sequence(slices.Concat(encoded...))
	case "joined", "joined3":
		return byteString(slices.Concat(raw...))
	case "H":
		sum := sha512.Sum384(encoded[0])
		return byteString(sum[:])
	case "Extract":
		return byteString(must.Get(hkdf.Extract(sha512.New384, raw[1], raw[0])))
	case "KDF":
		info := cbor.AppendUint(cbor.AppendBytes(raw[1], raw[2]), uint64(size))
		return byteString(must.Get(hkdf.Expand(sha512.New384, raw[0], string(info), size)))
	case "mask", "unmask":
		text := make([]byte, len(raw[1]))
		subtle.XORBytes(text, raw[0], raw[1])
		return byteString(text)
	case "seal":
		return byteString(gcm(raw[0]).Seal(nil, raw[1], raw[3], encStructure(raw[2])))
	case "open":
		text, err := gcm(raw[0]).Open(nil, raw[1], raw[3], encStructure(raw[2]))
		if err != nil {
			return value{}
		}
		return sequence(text)
	}
	panic("the model has an unknown function " + function)
}

func gcm(key []byte) cipher.AEAD { return must.Get(cipher.NewGCM(must.Get(aes.NewCipher(key)))) }

func encStructure(external []byte) []byte {
	return cbor.AppendBytes(cbor.AppendBytes(cbor.AppendText(cbor.AppendArray(nil, 3), "Encrypt0"), nil), external)
}

// traceHandshake runs a handshake in which no input is empty or equal to another.
func traceHandshake(t *testing.T, method string) (traces [2]values) {
	t.Helper()
	profile := must.Get(edhoc.ParseProfile(method + "/mlkem1024"))
	// A kid would have two forms, of which the models know only one.
	initiator := must.Get(newKey(profile, "sensor", 1).WithKind(cred.KCCS))
	responder := must.Get(newKey(profile, "gateway", 2).WithKind(cred.KCCS))
	configs := [2]edhoc.Config{trusting(initiator, responder.Credential()), trusting(responder, initiator.Credential())}
	for role := range configs {
		configs[role].Message4 = true
		configs[role].SendEAD = func(c edhoc.EADContext) ([]edhoc.EAD, error) {
			return []edhoc.EAD{{Label: 7, Value: []byte{byte(c.Message)}}}, nil
		}
	}
	sides := start(configs[0], configs[1])
	for role, h := range sides {
		traces[role] = values{}
		h.UnsafeProbe(nil, traces[role].note)
	}
	must.Succeed(t, exchange(sides))
	for role, h := range sides {
		oscore := must.Get(must.Get(h.Session()).OSCORE())
		traces[role]["master_secret"] = byteString(oscore.MasterSecret)
		traces[role]["METHOD_"+strings.ToUpper(method)] = sequence(cbor.AppendInt(nil, profile.Method.ID))
		traces[role]["SUITES_I"] = sequence(cbor.AppendInt(nil, profile.Suite.ID))
		traces[role]["C_I"] = sequence(edhoc.AppendConnID(nil, sides[edhoc.Initiator].ConnID()))
		traces[role]["C_R"] = sequence(edhoc.AppendConnID(nil, sides[edhoc.Responder].ConnID()))
		traces[role].addWireParts(method, profile.Suite.KEM.Info().CiphertextSize)
	}
	return traces
}

// note keeps a value of the trace. The models write the inputs' names in upper case.
func (v values) note(name string, b []byte) {
	kind, _, _ := strings.Cut(name, "_")
	switch {
	case kind == "id", kind == "cred", kind == "ead":
		v[strings.ToUpper(name)] = sequence(b)
	case kind == "plaintext", name == "message_1":
		v[name] = sequence(b)
	case kind == "message":
		v[name] = byteString(cbor.NewReader(b).Bytes())
	default:
		v[name] = byteString(b)
	}
}

// addWireParts adds the values that a trace shows only as parts of messages.
func (v values) addWireParts(method string, ciphertextSize int) {
	v["empty"], v["MAC_2"], v["MAC_3"] = value{}, v["mac_2"], v["mac_3"]
	message1 := v["message_1"].bytes
	r := cbor.NewReader(message1)
	r.Raw() // METHOD
	r.Raw() // SUITES_I
	v["ek_e"] = byteString(r.Bytes())
	r.Raw() // C_I
	v["ct_e"] = byteString(v["message_2"].bytes[:ciphertextSize])
	if method == "kem" {
		v["ct_r"] = byteString(v["message_3"].bytes[:ciphertextSize])
		v["ct_i"] = byteString(v["message_4"].bytes[:ciphertextSize])
		return
	}
	v["header"] = sequence(message1[:len(message1)-len(r.Rest())])
	v["ct_r"] = byteString(r.Bytes()[:ciphertextSize])
	v["ct_i"] = byteString(v["message_2"].bytes[ciphertextSize:][:ciphertextSize])
}
