package sensor_test

import (
	"crypto/rand"
	"log"
	"time"

	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/coap/device"
	"github.com/tarn/tarn/coap/slipmux"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway/sensor"
	"github.com/tarn/tarn/kem"
)

// A board seals a reading, and posts it over its serial line.
func Example() {
	var flash []byte // from "tarn export"
	var uart slipmux.Port
	var uptime func() time.Duration

	keys := must(sensor.ParseProvision(flash))
	client := &device.Client{
		EDHOC: must(keys.Endpoint(cred.Schemes{KEMs: []kem.Scheme{kem.MLKEM512()}})), // links this algorithm only
		Link:  &slipmux.Link{Port: uart},
		Now:   uptime,
		Rand:  rand.Reader,
	}
	pulse := &sensor.Collection{Client: client, Name: "pulse"}
	series := must(keys.Series(covercrypt.SealOnly()))
	err := pulse.PostReading(must(series.Seal([]byte("pulse 72"))))
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
