package main

import (
	"os"
	"path/filepath"
	"regexp"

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
