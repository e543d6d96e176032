// Release builds the archives of a release, and a list of their checksums.
//
//	go run ./scripts/release [-out DIR] VERSION [PLATFORM...]
//
// Run it at the root of the module. The same tree, version and Go toolchain give the same
// bytes on any machine, which is why this is Go and not a call to the host's tar and zip.
package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var platforms = []string{"linux/amd64", "linux/arm64", "linux/armv6", "darwin/arm64", "darwin/amd64", "windows/amd64"}

// The version becomes part of file names and of the linker's flags.
var semanticVersion = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)

func main() {
	log.SetFlags(0)
	log.SetPrefix("release: ")
	out := flag.String("out", "dist", "the `folder` to write to")
	flag.Usage = func() {
		log.Printf("usage: go run ./scripts/release [-out DIR] VERSION [PLATFORM...]\nThe platforms, all by default: %s",
			strings.Join(platforms, " "))
	}
	flag.Parse()
	if flag.NArg() == 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := release(*out, flag.Arg(0), flag.Args()[1:]); err != nil {
		log.Fatal(err)
	}
}

func release(out, version string, chosen []string) error {
	if !semanticVersion.MatchString(version) {
		return fmt.Errorf("%q is not a version such as v1.2.3 or v1.2.3-rc.1", version)
	}
	for _, platform := range chosen {
		if !slices.Contains(platforms, platform) {
			return fmt.Errorf("%q is not one of %s", platform, strings.Join(platforms, ", "))
		}
	}
	docs, err := manual(os.DirFS("."))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return err
	}
	// A run that fails must not leave an earlier run's list beside its own archives.
	sumsFile := filepath.Join(out, "tarn_"+version+"_SHA256SUMS")
	if err := os.Remove(sumsFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var sums bytes.Buffer
	for _, platform := range platforms {
		if len(chosen) > 0 && !slices.Contains(chosen, platform) {
			continue
		}
		built, err := build(version, platform)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		pack, extension := packTarGzip, ".tar.gz"
		if strings.HasPrefix(platform, "windows/") {
			pack, extension = packZip, ".zip"
		}
		folder := "tarn_" + version + "_" + strings.ReplaceAll(platform, "/", "_")
		archive, err := pack(folder, append(built, docs...))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(out, folder+extension), archive, 0o666); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(archive), folder+extension)
		log.Print("wrote ", filepath.Join(out, folder+extension))
	}
	return os.WriteFile(sumsFile, sums.Bytes(), 0o666)
}
