package proofs

// A flaw is a change to one method's model, and the title of the query that is then run.
type flaw struct {
	method, name, query string
	edits               []edit
}

// An edit replaces every occurrence of some text, and so changes both roles alike.
type edit struct{ old, new string }

var (
	noMAC2 = edit{"if MAC_2 = mac_2 then", ""}
	noMAC3 = edit{"if MAC_3 = mac_3 then", ""}

	// This only weakens the attacker. Left free, ProVerif builds a run that steals the keys first, which breaks nothing.
	lateTheft = edit{"(!in(choices, owner", "(phase 1; !in(choices, owner"}

	kemTH3WithoutCredR  = edit{"(th_2, plaintext_2, CRED_R, ct_r)", "(th_2, plaintext_2, ct_r)"}
	kemTH4WithoutCredI  = edit{"(th_3, plaintext_3, CRED_I, ct_i)", "(th_3, plaintext_3, ct_i)"}
	kemMAC2WithoutCredR = edit{"th_4, CRED_R, EAD_4", "th_4, EAD_4"}
	ikrTH4WithoutCredI  = edit{"(th_3, plaintext_3, CRED_I)", "(th_3, plaintext_3)"}
)

// ProVerif must find an attack on each of these.
var flaws = []flaw{
	{"kem", "TH_4 lacks CRED_I", "I agrees with R at message_4 of kem", []edit{kemTH4WithoutCredI}},
	{"kem", "TH_4 lacks CRED_I, and MAC_3 is not checked", "No misbinding", []edit{kemTH4WithoutCredI, noMAC3}},
	{"kem", "TH_3 and MAC_2 lack CRED_R", "No misbinding of public keys", []edit{kemTH3WithoutCredR, kemMAC2WithoutCredR}},
	{"kem", "message_5 has neither tag nor MAC", "R agrees with I", []edit{
		{"seal(k_5, iv_5, th_5, plaintext_5)", "plaintext_5"}, {"open(k_5, iv_5, th_5, message_5)", "message_5"}, noMAC3,
	}},
	{"kem", "PRK_2e lacks the ephemeral secret", "Forward secrecy for I", []edit{{"Extract(th_2, g_xy)", "Extract(th_2, empty)"}, lateTheft}},
	{"kem", "PRK_3e2m lacks ss_R", "Secrecy for I", []edit{{"Extract(salt_3e2m, ss_r)", "Extract(salt_3e2m, empty)"}}},
	{"kem", "PRK_4e3m lacks ss_I", "Secrecy for R", []edit{{"Extract(salt_4e3m, ss_i)", "Extract(salt_4e3m, empty)"}}},
	{"kem", "R repeats its encapsulations, which allows a replay", "R agrees with I", repeatedCoins},
	{"ikr", "MAC_3 is not checked", "R agrees with I", []edit{noMAC3}},
	{"ikr", "TH_4 lacks CRED_I, and MAC_3 is not checked", "No misbinding of public keys", []edit{ikrTH4WithoutCredI, noMAC3}},
	{"ikr", "TH_1 and TH_3 lack CRED_R, and MAC_2 is not checked", "No misbinding", []edit{
		{"(header, ct_r, CRED_R)", "(header, ct_r)"}, {"(th_2, plaintext_2, CRED_R)", "(th_2, plaintext_2)"}, noMAC2,
	}},
	{"ikr", "PRK_2m lacks the ephemeral secret", "Forward secrecy for R", []edit{{"Extract(salt_2m, g_xy)", "Extract(salt_2m, empty)"}, lateTheft}},
	{"ikr", "ss_I follows from R's own key, which allows key-compromise impersonation", "R agrees with I", []edit{
		{"Extract(salt_3, ss_i)", "Extract(salt_3, static_static)"},
		{"const METHOD_IKR: bitstring.", "const METHOD_IKR: bitstring.\n" + staticStatic},
		{"let ss_i = decapsulate(sk_i, ct_i, wished_i) in", "let static_static = agree_i(sk_i, key_of(CRED_R)) in"},
		{"new coins_i[CRED_I]: bitstring;", "new coins_i[]: bitstring; let static_static = agree_r(sk_r, key_of(CRED_I)) in"},
	}},
	{"ikr", "R repeats its encapsulations, which allows a replay", "R agrees with I", repeatedCoins},
	{"ikr", "C_R may equal C_I, which allows a reflection", "I agrees with R once confirmed", []edit{{"if C_I <> C_R then", ""}}},
}

var repeatedCoins = []edit{
	{"new coins_e[ek_e]: bitstring;", "let coins_e = empty in"},
	{"new coins_i[CRED_I]: bitstring;", "let coins_i = empty in"},
}

// staticStatic is a secret that either of two static keys gives, as in Diffie-Hellman.
const staticStatic = `
fun shared(bitstring, bitstring): bitstring [private].
reduc forall i, r: bitstring; agree_i(sk(i), pk(r)) = shared(i, r).
reduc forall i, r: bitstring; agree_r(sk(r), pk(i)) = shared(i, r).`

// Method kem says these things twice, so each of them alone leaves its query true.
var harmless = []flaw{
	{"kem", "MAC_2 is not checked", "I agrees with R at message_4 of kem", []edit{noMAC2}},
	{"kem", "MAC_3 is not checked", "R agrees with I", []edit{noMAC3}},
	{"kem", "TH_3 lacks CRED_R", "No misbinding", []edit{kemTH3WithoutCredR}},
}

// Each of these must show an identity, in the model that it is listed under.
var leaks = map[string][]flaw{
	"identity_kem.pv": {{"kem", "K_3 lacks ss_R", equivalence, []edit{
		{"KDF(prk_3e2m, 3, th_3)", "KDF(prk_2e, 3, th_3)"},
		{"kem_r(network, p, everyone)", "0"}, // The attack needs no responder, and with one ProVerif fails to build it.
	}}},
	"identity_ikr.pv": {{"ikr", "PRK_1e lacks ss_R", equivalence, []edit{{"Extract(th_1, ss_r)", "Extract(th_1, empty)"}}}},
	"identity_passive.pv": {
		{"kem", "KEYSTREAM_2 lacks PRK_2e", equivalence, []edit{{"KDF(prk_2e, 0, th_2)", "KDF(empty, 0, th_2)"}}},
		{"ikr", "K_2 lacks PRK_3", equivalence, []edit{{"KDF(prk_3, 5, th_2)", "KDF(empty, 5, th_2)"}}},
	},
}
