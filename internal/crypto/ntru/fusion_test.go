package ntru

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/tarn/tarn/internal/test/tier"
)

// The pinned centres show a fused product only on a processor that fuses, and
// never one inside the integer sampler. The compiler's listing for arm64 shows
// them all, from any machine.
func TestNoProductIsFused(t *testing.T) {
	tier.OnlyLong(t, "compiles part of the standard library for arm64")
	// Such a change may leave this machine's code as it was. Listing a folder ties
	// the cached result of the test to the files in it.
	packages := []string{".", "./gauss", "./float128"}
	for _, dir := range packages {
		if _, err := os.ReadDir(dir); err != nil {
			t.Fatal(err)
		}
	}
	build := exec.CommandContext(t.Context(), "go", append([]string{"build", "-gcflags=-S"}, packages...)...)
	build.Env = append(os.Environ(), "GOOS=linux", "GOARCH=arm64", "CGO_ENABLED=0")
	listing, err := build.CombinedOutput()
	if err != nil || !regexp.MustCompile(`\tFMULD\t`).Match(listing) {
		t.Fatalf("no listing with products in it: %v\n%.1000s", err, listing)
	}
	for _, line := range regexp.MustCompile(`\(.*\)\tFN?M(ADD|SUB)[DS]\t`).FindAll(listing, -1) {
		t.Errorf("fused: %s", line)
	}
}
