// Package tier tells tests how much work to do.
//
// By default a test makes every kind of assertion, on a sample small enough for
// each run. TARN_LONG=1 takes larger samples, and adds the tests that have no small
// form. TARN_LONG=all adds those that take minutes.
//
// The flag -short is for the race detector, which learns nothing from arithmetic
// on one goroutine and makes it ten times slower.
package tier

import (
	"os"
	"testing"
)

// Long reports whether TARN_LONG is set.
func Long() bool { return os.Getenv("TARN_LONG") != "" }

// All reports whether TARN_LONG is "all".
func All() bool { return os.Getenv("TARN_LONG") == "all" }

// Pick returns long if TARN_LONG is set, and otherwise usual.
func Pick[T any](usual, long T) T {
	if Long() {
		return long
	}
	return usual
}

// Slow skips, under -short, a test that computes at length on one goroutine.
func Slow(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("slow arithmetic on one goroutine; run it without -short")
	}
}

// OnlyLong skips a test unless TARN_LONG is set. The reason says what makes it slow.
func OnlyLong(tb testing.TB, reason string) {
	tb.Helper()
	if !Long() {
		tb.Skipf("%s; set TARN_LONG=1 to run it", reason)
	}
}
