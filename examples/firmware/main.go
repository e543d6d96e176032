//go:build tinygo

// Firmware is a sensor for a Cortex-M4. It shakes hands with its gateway over a serial
// line, seals readings, and posts them under OSCORE. scripts/firmware builds it and runs
// it in an emulator; docs/microcontrollers.md says what a real board needs.
//
// With the build tag "classic" it uses that profile in place of pq-kem, and with
// "unsealed" it posts its readings as they are.
package main

import (
	"crypto/rand"
	"os"
	"strconv"

	"github.com/tarn/tarn/coap/device"
	"github.com/tarn/tarn/coap/slipmux"
	"github.com/tarn/tarn/gateway/sensor"
)

// A real sensor would keep a session for a day. This one makes many, to show that its heap holds.
const handshakes, readingsEach = 20, 50

// setUpRoom is the heap that reading the keys needs.
const setUpRoom = 18 << 10

func main() {
	releaseUnused()
	keys, port := must(sensor.ParseProvision(provision())), openPort()
	client := &device.Client{Link: &slipmux.Link{Port: port}, Now: uptime, Rand: rand.Reader}
	packed(setUpRoom, func() { client.EDHOC = must(keys.Endpoint(schemes())) })
	pulse := &sensor.Collection{Client: client, Name: "pulse"}
	meter := &meter{port: port}

	for session := range handshakes {
		collect()
		connect(client, meter)
		collect()
		postReadings(keys, pulse, meter, session*readingsEach)
	}
	collect()
	reportStack()
}

// Inlined, these two would leave pointers to their garbage on main's stack.

//go:noinline
func connect(client *device.Client, meter *meter) {
	meter.start()
	check(client.Connect())
	meter.report("handshake")
}

//go:noinline
func postReadings(keys sensor.Provision, to *sensor.Collection, meter *meter, before int) {
	post := newPoster(keys, to, meter)
	for i := range readingsEach {
		post([]byte("pulse " + strconv.Itoa(before+i+1)))
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		println("error:", err.Error())
		os.Exit(1)
	}
}
