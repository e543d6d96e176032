package main

// everydayFlags has, for each command with many flags, those that its usual job
// needs. Help shows them first and in this order, and the rest as "Other flags".
var everydayFlags = map[string][]string{
	"tarn keygen":    {"profile", "out", "ca", "issuer", "valid-for", "list"},
	"tarn responder": {"key", "trust", "listen", "state", "config", "check"},
	"tarn export":    {"format", "part", "out"},

	"tarn initiator handshake": {"key", "trust", "state"},
	"tarn initiator put":       {"key", "trust", "in", "seal", "public", "sign", "state"},
	"tarn initiator post":      {"key", "trust", "in", "lines", "seal", "public", "outbox", "state"},
	"tarn initiator get":       {"key", "trust", "out", "open", "cursor", "json", "state"},
	"tarn initiator observe":   {"key", "trust", "out", "open", "cursor", "json", "state"},
	"tarn initiator delete":    {"key", "trust", "state"},
	"tarn initiator renew":     {"key", "trust"},

	"tarn initiator command send":   {"key", "trust", "in", "id", "seal", "public", "sign"},
	"tarn initiator command take":   {"key", "trust", "from", "exec", "open", "signer"},
	"tarn initiator command status": {"key", "trust", "device", "json"},
	"tarn initiator command cancel": {"key", "trust", "id"},

	"tarn admin peers":    {"config", "state", "silent", "json"},
	"tarn admin transfer": {"config", "state", "from", "to"},
	"tarn admin check":    {"config", "state", "repair"},
	"tarn admin backup":   {"config", "state", "out"},
	"tarn admin restore":  {"config", "state", "in"},

	"tarn abe setup": {"dir", "structure", "scheme"},
	"tarn abe issue": {"dir", "name", "attributes", "out"},
	"tarn abe enrol": {"dir", "cred", "attributes", "sealer", "list"},
	"tarn abe fetch": {"key", "trust", "out", "policy"},
	"tarn abe seal":  {"public", "policy", "in", "out", "lines", "sign"},
	"tarn abe open":  {"key", "in", "out", "signer"},

	"tarn abe cosmian import":  {"in", "out", "dir"},
	"tarn abe cosmian refresh": {"dir", "in", "out"},
	"tarn abe cosmian encrypt": {"public", "policy", "in", "out"},
	"tarn abe cosmian decrypt": {"key", "in", "out"},

	"tarn sizes":          {"profile", "send", "kem", "signature", "fields", "json"},
	"tarn sizes link":     {"profile", "send", "loss", "delay", "json"},
	"tarn sizes readings": {"profile", "scheme", "readings", "reading-size", "json"},
	"tarn sizes sealed":   {"scheme", "policy", "structure", "json"},
	"tarn bench matrix":   {"kem", "signature", "send", "loss", "delay", "json"},
}
