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

// That example is built and run by TestExamples.
func TestREADMEGoIsQuotedFromAnExample(t *testing.T) {
	example := strings.ReplaceAll(readFromRoot("examples/sensor/main.go"), "\n\t", "\n")
	for _, block := range codeBlocks(t, "README.md", "go") {
		if !strings.Contains(example, "\n"+block) {
			t.Errorf("examples/sensor/main.go does not have this:\n%s", block)
		}
	}
}
