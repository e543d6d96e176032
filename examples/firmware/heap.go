//go:build tinygo

package main

import (
	"runtime"
	"runtime/volatile"
)

// TinyGo's collector moves nothing, and runs only when the heap is full. Objects that
// last would thus lie scattered among the garbage of their making, and leave no gap for
// the 3 KB of an ML-KEM key. Two habits prevent that: make what lasts inside packed, and
// collect before a handshake or a series' header.

// weakGenerator is a pointer of go-coap's. Were it not volatile, the compiler would drop a write to it.
//
//go:extern github.com/plgd-dev/go-coap/v3/message.weakRng
var weakGenerator volatile.Register32

// releaseUnused frees the 5 KB of a generator that go-coap makes at its start. Only its
// RandMID reads it, if crypto/rand has failed, and package device never calls that.
func releaseUnused() { weakGenerator.Set(0) }

// A weight is a piece of ballast. It is small because the collector takes any word on
// the stack for a pointer, so one may outlast its use.
type weight [1 << 10]byte

// packed runs setUp with only room bytes of heap, so that the rest stays in one piece.
//
//go:noinline
func packed(room int, setUp func()) {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	ballast := make([]*weight, max(int(stats.HeapIdle)-room, 0)/len(weight{}))
	for i := range ballast {
		ballast[i] = new(weight)
	}
	setUp()
	clear(ballast)
	runtime.KeepAlive(ballast)
}

// collect prints the bytes in use once the garbage is gone.
func collect() {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	println("heap", stats.HeapAlloc)
}
