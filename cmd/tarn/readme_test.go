package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn/tarn/internal/test/must"
)

func readFromRoot(name string) string {
	return string(must.Get(os.ReadFile(filepath.Join("..", "..", filepath.FromSlash(name)))))
}

// codeBlocks returns a page's code blocks in one language.
func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	for _, m := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(readFromRoot(page), -1) {
		blocks = append(blocks, m[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no block of %s", page, language)
	}
	return blocks
}

// TestREADMECommandsRun gives each line to a shell, in an empty folder. Only the port differs.
func TestREADMECommandsRun(t *testing.T) {
	script := "[!exec:sh] skip 'the README is written for a POSIX shell'\n"
	continued := regexp.MustCompile(`\\?\n +`) // an indented line goes on with the one before
	for line := range strings.Lines(continued.ReplaceAllString(strings.Join(codeBlocks(t, "README.md", "sh"), ""), " ")) {
		line, _, _ = strings.Cut(line, " # ")
		switch line = strings.TrimSpace(line); {
		case line == "go install ./cmd/tarn":
			continue // the test binary stands in for what this installs
		case line == "go test -vet=off ./...":
			if !strings.Contains(readFromRoot(".ci/run"), "\n"+line+"\n") {
				t.Errorf(".ci/run does not run %q", line)
			}
			continue
		case strings.HasPrefix(line, "tarn responder ") && strings.HasSuffix(line, " &"):
			script += "serve GATEWAY" + strings.TrimSuffix(strings.TrimPrefix(line, "tarn responder"), " &") + "\n"
			continue
		}
		line = strings.Replace(line, "go run ./cmd/tarn ", "tarn ", 1)
		line = strings.ReplaceAll(line, "coap://127.0.0.1/", "${GATEWAY:?}/")
		if strings.Contains(line, "://") || strings.Contains(line, "tarn responder") || strings.HasPrefix(line, "go ") {
			t.Fatalf("this test does not know how to run %q on a port of its own", line)
		}
		script += "exec sh -ec '" + strings.ReplaceAll(line, "'", "''") + "'\n"
	}
	// The walk-through ends by printing the reading, which the gateway must not have seen.
	script += "stdout '^pulse 72$'\n! grep 'pulse 72' tarn-state/objects.db\n"

	dir := t.TempDir()
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "README.txtar"), []byte(script), 0o666))
	testscript.Run(t, scriptParams(t, dir))
}

// That example is built and run by TestExamples.
func TestREADMEGoIsQuotedFromAnExample(t *testing.T) {
	example := strings.ReplaceAll(readFromRoot("examples/sensor/main.go"), "\n\t", "\n")
	for _, block := range codeBlocks(t, "README.md", "go") {
		if !strings.Contains(example, "\n"+block) {
			t.Errorf("examples/sensor/main.go does not have this:\n%s", block)
		}
	}
}
