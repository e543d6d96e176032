package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn/tarn/internal/test/tier"
)

// TestExamples builds examples/sensor and examples/gateway, and has each of
// them work with the command.
func TestExamples(t *testing.T) {
	tier.OnlyLong(t, "builds two programs")
	t.Parallel()
	params, bin := scriptParams(t, ""), t.TempDir()
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", bin) // debugging tables are much of a link
	for _, name := range []string{"sensor", "gateway"} {
		dir := filepath.Join("..", "..", "examples", name)
		source, err := os.ReadFile(filepath.Join(dir, "main.go"))
		if err != nil || bytes.Count(source, []byte("\n")) >= 60 || bytes.Contains(source, []byte("/internal/")) {
			t.Errorf("%s must be under 60 lines, on the public API alone (error %v)", dir, err)
		}
		build.Args = append(build.Args, dir)
	}
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	setup := params.Setup
	params.Files = []string{filepath.Join("testdata", "examples.txtar")}
	params.Setup = func(env *testscript.Env) error {
		env.Setenv("EXAMPLES", bin)
		return setup(env)
	}
	testscript.Run(t, params)
}
