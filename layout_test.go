// Package tarn_test holds the rules that span the module.
package tarn_test

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

const module = "github.com/tarn/tarn/"

// A goPackage is what "go list" says of one of ours, with the module's path left out.
type goPackage struct {
	ImportPath                         string
	GoFiles                            []string
	Imports, TestImports, XTestImports []string
	Deps                               []string // all that it links, directly or not
}

// packages returns those of the module, by path.
func packages(t *testing.T) map[string]goPackage {
	t.Helper()
	// The test cache cannot see what "go list" reads, but it notes each folder read here.
	must.Succeed(t, filepath.WalkDir(".", func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.Name() == ".git" && d.IsDir() {
			return fs.SkipDir
		}
		return err
	}))
	list := exec.CommandContext(t.Context(), "go", "list", "-tags=nats,peers", "-json=ImportPath,GoFiles,Imports,TestImports,XTestImports,Deps", "./...")
	list.Stderr = t.Output()
	out := bytes.ReplaceAll(must.Get(list.Output()), []byte(module), nil)
	all := map[string]goPackage{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p goPackage
		must.Succeed(t, decoder.Decode(&p))
		if p.ImportPath+"/" != module { // the root has only these tests
			all[p.ImportPath] = p
		}
	}
	return all
}

// folder returns the top-level folder of a package.
func folder(pkg string) string {
	top, _, _ := strings.Cut(pkg, "/")
	return top
}

func under(pkg string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") })
}

// layers is the list in docs/architecture.md, from the top.
var layers = [][]string{
	{"cmd", "examples", "proofs", "scripts"},
	{"interop"},
	{"responder"},
	{"store"},
	{"gateway"},
	{"coap"},
	{"edhoc", "abe"},
	{"oscore", "kem", "sig"},
	{"internal"},
}

func TestImportsRunDownTheLayers(t *testing.T) {
	depth := func(pkg string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, folder(pkg)) })
	}
	all := packages(t)
	for pkg, p := range all {
		if depth(pkg) < 0 {
			t.Errorf("%s is in no layer", pkg)
		}
		for _, imported := range p.Imports {
			if _, ours := all[imported]; ours && folder(imported) != folder(pkg) && depth(imported) <= depth(pkg) {
				t.Errorf("%s imports %s, which is not below it", pkg, imported)
			}
		}
	}
}

func TestInternalHoldsOnlyWhatSeveralFoldersShare(t *testing.T) {
	groups := []string{"internal/cbor", "internal/crypto", "internal/file", "internal/text", "internal/wire", "internal/test"}
	all := packages(t)
	users := map[string]map[string]bool{} // the top-level folders that reach each package of internal/
	var use func(user string, imports []string)
	use = func(user string, imports []string) {
		for _, pkg := range imports {
			if _, ours := all[pkg]; ours && under(pkg, "internal") && !users[pkg][user] {
				if users[pkg] == nil {
					users[pkg] = map[string]bool{}
				}
				users[pkg][user] = true
				use(user, slices.Concat(all[pkg].Imports, all[pkg].TestImports, all[pkg].XTestImports))
			}
		}
	}
	for pkg, p := range all {
		if !under(pkg, "internal") {
			use(folder(pkg), slices.Concat(p.Imports, p.TestImports, p.XTestImports))
		}
	}
	use("api", []string{"internal/test/surface"}) // its own test holds api/go.txt

	for pkg := range all {
		switch {
		case !under(pkg, "internal"):
		case !under(pkg, groups...):
			t.Errorf("%s is in none of the groups %v", pkg, groups)
		case len(users[pkg]) < 2:
			t.Errorf("%s is used by %v alone, and belongs beside it", pkg, slices.Collect(maps.Keys(users[pkg])))
		}
	}
}

// A microcontroller runs these, and has no file, socket or scheduler to give them.
func TestCoresHaveNoFileSocketOrGoroutine(t *testing.T) {
	all := packages(t)
	linked := map[string]string{} // each package of ours in a core, and one core that it is in
	for _, core := range []string{"kem", "sig", "edhoc", "edhoc/cred", "oscore", "abe", "abe/policy", "coap/slipmux"} {
		if len(all[core].Deps) == 0 {
			t.Errorf("there is no package %s", core)
		}
		for _, pkg := range append(all[core].Deps, core) {
			linked[pkg] = core
		}
	}
	for pkg, core := range linked {
		for _, imported := range all[pkg].Imports {
			if under(imported, "os", "io/fs", "path/filepath", "syscall", "net", "internal/file") && !parsesAddresses(imported) {
				t.Errorf("%s, a part of %s, imports %s", pkg, core, imported)
			}
		}
		for _, name := range all[pkg].GoFiles {
			if startsAGoroutine(filepath.Join(pkg, name)) {
				t.Errorf("%s/%s, a part of %s, starts a goroutine", pkg, name, core)
			}
		}
	}
}

// parsesAddresses reports the packages under net that open no socket.
func parsesAddresses(pkg string) bool { return pkg == "net/netip" || pkg == "net/url" }

// startsAGoroutine looks for a go statement, and for the library's calls that hide one.
func startsAGoroutine(file string) bool {
	for node := range ast.Preorder(must.Get(parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution))) {
		switch node := node.(type) {
		case *ast.GoStmt:
			return true
		case *ast.SelectorExpr:
			if node.Sel.Name == "Go" || node.Sel.Name == "AfterFunc" {
				return true
			}
		}
	}
	return false
}

// Within the order of the layers, these parts keep further apart.
func TestLayersLinkOnlyWhatIsBelowThem(t *testing.T) {
	// The longest matching prefix decides. Internal helpers are open to all, and count through what they link.
	allowed := map[string][]string{
		"kem":        {"kem"},
		"sig":        {"sig"},
		"edhoc/cred": {"edhoc/cred", "kem", "sig"},
		"edhoc":      {"edhoc/cred", "kem", "sig", "oscore"},
		"oscore":     {"oscore"},
		"coap":       {"coap", "edhoc", "kem", "sig", "oscore"},
		"abe/policy": {},
		"abe":        {"abe", "sig"},
		"gateway":    {"gateway", "coap", "edhoc", "kem", "sig", "oscore", "abe"},
		"store":      {"store", "gateway", "coap", "edhoc", "kem", "sig", "oscore", "abe"},
	}
	all := packages(t)
	for pkg, p := range all {
		layer := ""
		for prefix := range allowed {
			if under(pkg, prefix) && len(prefix) > len(layer) {
				layer = prefix
			}
		}
		for _, dep := range p.Deps {
			if _, ours := all[dep]; layer != "" && ours && !under(dep, "internal") && !under(dep, allowed[layer]...) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

func TestSmallProgramsStaySmall(t *testing.T) {
	heavy := []string{"go.etcd.io/bbolt", "github.com/nats-io", "github.com/cloudflare/circl/ecc/bls12381", "github.com/consensys", "github.com/eclipse"}
	core := append([]string{"net", "crypto/x509", "crypto/tls", "coap", "store", "abe"}, heavy...)
	all := packages(t)
	for pkg, forbidden := range map[string][]string{
		"edhoc":                       core,
		"oscore":                      core,
		"gateway/sensor":              append([]string{"net", "crypto/x509", "coap/internal/messaging", "coap/uart", "store"}, heavy...),
		"coap":                        append([]string{"crypto/x509", "net/http", "go.bug.st/serial"}, heavy...),
		"gateway":                     {"github.com/eclipse", "net/http"},
		"gateway/feed":                {"github.com/eclipse", "net/http"},
		"examples/sensor":             {"github.com/eclipse"},
		"examples/coldchain/truck":    {"github.com/eclipse", "store"},
		"store":                       {"github.com/nats-io"},
		"responder":                   {"github.com/nats-io", "github.com/eclipse"},
		"examples/gateway":            {"github.com/nats-io"},
		"cmd/tarn/internal/initiator": {"responder"},
		"cmd/tarn":                    {"github.com/pion/dtls/v2", "github.com/nats-io/nats-server", "testing"},
	} {
		if len(all[pkg].Deps) == 0 {
			t.Errorf("there is no package %s", pkg)
		}
		for _, dep := range all[pkg].Deps {
			if under(dep, forbidden...) && !parsesAddresses(dep) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}
