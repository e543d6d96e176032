package main

import (
	"strings"
	"testing"
)

func TestALongListOfNamesIsSummedUp(t *testing.T) {
	if got := someOf(strings.Split("abcdefgh", "")); got != "a, b, c, d, e, f, g, h" {
		t.Errorf("8 names: %s", got)
	}
	if got := someOf(strings.Split("abcdefghijkl", "")); got != "a, b, c, d, e, f, g and 5 more" {
		t.Errorf("12 names: %s", got)
	}
}
