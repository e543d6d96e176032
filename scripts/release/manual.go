package main

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
)

// packed names the pages, and the content of the folders that they send a reader to. It goes
// by patterns, so that a key made while trying an example stays out of the archives.
var packed = []string{
	"README.md", "CHANGELOG.md", "SECURITY.md", "CONTRIBUTING.md", "docs/*.md", "api/*.txt",
	"examples/*.json", "examples/*/main.go", "examples/coldchain/*/main.go",
	"examples/fleet/*.toml", "examples/fleet/*.conf", "examples/fleet/*.service",
	"interop/testdata/*/*.json", "interop/testdata/ibe/*.age", "proofs/*.pv", "proofs/*.pvl",
}

// localLink matches a Markdown link with no scheme, up to any fragment.
var localLink = regexp.MustCompile(`\]\(([^):#]+)[)#]`)

// manual returns the pages and what they link to.
func manual(root fs.FS) ([]file, error) {
	var files []file
	for _, pattern := range packed {
		found, err := matching(root, pattern, "")
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("found no %s; run this at the root of the module", pattern)
		}
		files = append(files, found...)
	}
	for _, page := range files {
		for _, target := range links(page) {
			if slices.ContainsFunc(files, func(f file) bool { return f.name == target }) {
				continue
			}
			found, err := matching(root, target, "")
			if err != nil {
				return nil, err
			}
			files = append(files, found...)
		}
	}
	return files, nil
}

// links returns the paths that a page links to. Any other file has none.
func links(page file) (targets []string) {
	if path.Ext(page.name) != ".md" {
		return nil
	}
	for _, link := range localLink.FindAllSubmatch(page.data, -1) {
		targets = append(targets, path.Join(path.Dir(page.name), string(link[1])))
	}
	return targets
}
