package edhoc

import (
	"crypto/rand"
	"debug/elf"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/kem"
	"github.com/tarn/tarn/sig"
)

// symbolsOf matches the functions of each algorithm. The standard library links the
// cores of P-256 and Ed25519 for its self-tests, so those are known by their callers.
var symbolsOf = map[string]string{
	"P-256 or P-384": `tarn/kem\.\(\*nist`,
	"X25519":         `circl/dh/x25519\.`,
	"X448":           `circl/dh/x448\.`,
	"ML-KEM":         `circl/pke/kyber/`,
	"ML-KEM-512":     `circl/kem/mlkem/mlkem512\.`,
	"ML-KEM-768":     `circl/kem/mlkem/mlkem768\.`,
	"ML-KEM-1024":    `circl/kem/mlkem/mlkem1024\.`,
	"X-Wing":         `circl/kem/xwing\.`,
	"ECDSA":          `tarn/sig\.\(\*ecdsa`,
	"Ed25519":        `^crypto/ed25519\.`,
	"Ed448":          `circl/(sign/ed448|ecc/goldilocks)\.`,
	"ML-DSA":         `circl/sign/(mldsa|internal/dilithium)`,
	"SLH-DSA":        `(circl/sign|tarn/sig)/slhdsa\.`,
	"Falcon":         `tarn/(sig/falcon|internal/crypto/ntru)[./]`,
}

// linkedAlgorithms leaves out the start-up function that any imported package may
// keep, such as CIRCL's look at the processor.
func linkedAlgorithms(program string) (linked []string) {
	file := must.Get(elf.Open(program))
	defer file.Close()
	var functions strings.Builder
	for _, s := range must.Get(file.Symbols()) {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && !strings.HasSuffix(s.Name, ".init") {
			functions.WriteString(s.Name + "\n")
		}
	}
	for algorithm, pattern := range symbolsOf {
		if regexp.MustCompile("(?m)" + pattern).MatchString(functions.String()) {
			linked = append(linked, algorithm)
		}
	}
	slices.Sort(linked)
	return linked
}

func TestAProgramLinksOnlyTheAlgorithmsThatItNames(t *testing.T) {
	tier.OnlyLong(t, "builds four programs")
	if runtime.GOOS != "linux" {
		t.Skip("it reads ELF files")
	}
	// The test cache cannot see what the compiler reads, but it notes each folder read here.
	must.Succeed(t, fs.WalkDir(os.DirFS("testdata/linking"), ".", func(_ string, _ fs.DirEntry, err error) error { return err }))
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", dir, "./testdata/linking/...").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	for name, want := range map[string][]string{
		"classic": {"P-256 or P-384"},
		"coap":    {"P-256 or P-384"}, // classic, between a client and a server
		"pq-kem":  {"ML-KEM", "ML-KEM-512"},
		"hybrid":  slices.Sorted(maps.Keys(symbolsOf)), // It names them all, which shows that every pattern can match.
	} {
		program := filepath.Join(dir, name)
		if got := linkedAlgorithms(program); !slices.Equal(got, want) {
			t.Errorf("%s links %q, want %q", name, got, want)
		}
		if out, err := exec.CommandContext(t.Context(), program).CombinedOutput(); err != nil || string(out) != strings.Replace(name, "coap", "classic", 1)+" session with \"sensor\"\n" {
			t.Errorf("%s does not shake hands: %v\n%s", name, err, out)
		}
	}
}

func TestTheCoresImportNoFileHandling(t *testing.T) {
	// edhoc imports cred, kem and sig.
	for dep := range strings.Lines(string(must.Get(exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()))) {
		if strings.Contains(dep, "tarn/internal/file/") || strings.Contains(dep, "golang.org/x/text") {
			t.Errorf("edhoc imports %s", dep)
		}
	}
}

func TestAProfileNeedsOnlyTheSchemesThatItUses(t *testing.T) {
	only := cred.Schemes{KEMs: []kem.Scheme{kem.MLKEM512()}}
	_, err := NewProfile("pq-sig", only)
	must.Fail(t, err, "needs a signature algorithm")
	_, err = NewProfile("classic", only)
	must.Fail(t, err, "not among the schemes given")

	// One suite may stand in an endpoint both with and without its signature algorithm.
	p := pairFor(must.Get(NewProfile("pq-kem", only)))
	p[Responder].Keys = append(p[Responder].Keys, newPair("pq-sig")[Responder].Keys...)
	p[Responder].Profiles = nil
	p.start().sessions(t)
	if s := must.Get(NewEndpoint(p[Responder])).Schemes(); len(s.KEMs) != 1 || len(s.Signatures) != 1 {
		t.Errorf("the endpoint has the schemes %v", s)
	}
}

func TestAKeyThatIsPutTogetherByHandHasADefaultProfile(t *testing.T) {
	private := cred.PrivateKey{Signing: must.Get(sig.ES256().GenerateKey(rand.Reader))}
	signing := must.Get(cred.NewKey(must.Get(cred.NewCCS("token", nil, private.Public())), private))
	psk := cred.PSK{Secret: make([]byte, 16), Hash: algSHA256, Peer: must.Get(cred.NewSymmetricCCS("gateway", nil))}
	shared := must.Get(cred.NewPSK(must.Get(cred.NewSymmetricCCS("meter", nil)), psk))
	for _, key := range []*cred.Key{signing, shared} {
		e, err := NewEndpoint(Config{Keys: []*cred.Key{key}, Trust: new(cred.Set)})
		if want := must.Get(ProfileOf(key)).String(); err != nil || e.Profiles()[0].String() != want {
			t.Errorf("%v does not get the profile %s: %v", key, want, err)
		}
	}
	_, err := NewEndpoint(Config{Keys: []*cred.Key{signing.WithSchemes(cred.Schemes{})}, Trust: new(cred.Set)})
	must.Fail(t, err, "set Config.Profiles")
}
