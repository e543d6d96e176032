package main

import (
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

// tokens returns Go source with one token on each line, and so without its layout and comments.
func tokens(source string) string {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), []byte(source), nil, 0)
	var lines strings.Builder
	for {
		_, kind, text := s.Scan()
		if lines.WriteByte('\n'); kind == token.EOF {
			return lines.String()
		}
		lines.WriteString(kind.String() + strings.TrimSpace(text))
	}
}

// examples returns the tokens of each program under examples, and of each Example function.
func examples(root fs.FS) (found []string) {
	must.Do(fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		switch {
		case strings.HasSuffix(name, "_test.go"):
			found = append(found, exampleFunctions(readFromRoot(name))...)
		case strings.HasPrefix(name, "examples/") && path.Ext(name) == ".go":
			found = append(found, tokens(readFromRoot(name)))
		}
		return err
	}))
	return found
}

func exampleFunctions(source string) (found []string) {
	if !strings.Contains(source, "\nfunc Example") {
		return nil
	}
	file := must.Get(parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution))
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok && strings.HasPrefix(f.Name.Name, "Example") {
			found = append(found, tokens(source[f.Pos()-file.FileStart:f.End()-file.FileStart]))
		}
	}
	return found
}

// Other tests build the examples, so a block that is quoted from one compiles.
func TestGoIsQuotedFromAnExample(t *testing.T) {
	root := os.DirFS(filepath.Join("..", ".."))
	compiled, blocks := examples(root), 0
	for _, page := range append(must.Get(fs.Glob(root, "docs/*.md")), "README.md") {
		for _, b := range fencedBlocks(readFromRoot(page)) {
			if b.language != "go" {
				continue
			}
			blocks++
			quote := tokens(b.text)
			if !slices.ContainsFunc(compiled, func(example string) bool { return strings.Contains(example, quote) }) {
				t.Errorf("%s: no program under examples/ and no Example function has this:\n%s", page, b.text)
			}
		}
	}
	if blocks == 0 {
		t.Error("found no block of Go")
	}
}
