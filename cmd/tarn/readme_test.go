package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func readFromRoot(name string) string {
	return string(must.Get(os.ReadFile(filepath.Join("..", "..", filepath.FromSlash(name)))))
}

// A block is a fenced block of a page.
type block struct {
	language string
	file     string // that its first line names, if any; text then lacks that line
	text     string
}

var fence = regexp.MustCompile("(?ms)^```(\\w*)\n(?:(?:#|//) ((?:[\\w-]+/)*[\\w-]+\\.\\w+)\n)?(.*?)^```$")

func fencedBlocks(page string) (blocks []block) {
	for _, m := range fence.FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, block{language: m[1], file: m[2], text: m[3]})
	}
	return blocks
}

// codeBlocks returns a page's code blocks in one language.
func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	for _, b := range fencedBlocks(readFromRoot(page)) {
		if b.language == language {
			blocks = append(blocks, b.text)
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no block of %s", page, language)
	}
	return blocks
}

// Those examples are built and run by TestExamples and TestColdchain.
func TestGoIsQuotedFromAnExample(t *testing.T) {
	for page, program := range map[string]string{
		"README.md":          "examples/sensor/main.go",
		"docs/forwarding.md": "examples/coldchain/office/main.go",
	} {
		example := strings.ReplaceAll(readFromRoot(program), "\n\t", "\n")
		for _, block := range codeBlocks(t, page, "go") {
			if !strings.Contains(example, "\n"+block) {
				t.Errorf("%s does not have this, from %s:\n%s", program, page, block)
			}
		}
	}
}
