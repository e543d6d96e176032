// Sensor seals each line of its input for medics, and posts it to a gateway.
// With the files and the gateway of the README's walk-through:
//
//	echo "pulse 72" | go run ./examples/sensor
//	tarn initiator get coap://127.0.0.1/objects/pulse --key medic.key --trust gateway.cred --open medic.abekey
package main

import (
	"context"
	"flag"
	"log"
	"os"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/keyfetch"
)

func main() {
	key := flag.String("key", "sensor.key", "own key")
	trust := flag.String("trust", "gateway.cred", "the gateway's credential")
	public := flag.String("public", "authority/public.key", "the authority's public key")
	url := flag.String("gateway", "coap://127.0.0.1", "the gateway")
	flag.Parse()

	// The client makes a session when it needs one, and another if that is lost.
	client := &coap.Client{Servers: []string{*url}, EDHOC: must(edhoc.NewEndpoint(edhoc.Config{
		Keys:  must(keyfile.LoadKeys(*key)),
		Trust: must(keyfile.LoadTrust(*trust)),
	}))}
	pulse := &gateway.Collection{Client: client, Name: "pulse"}

	// A series pays for one encapsulation an hour, and 28 bytes a reading. If the
	// public key came from "tarn abe fetch", the keeper follows revocations.
	keeper := &keyfetch.Keeper{Paths: []string{*public}, Schemes: []abe.Scheme{covercrypt.Scheme()}}
	series := keeper.Series(context.Background(), abe.Address{Policy: must(policy.Parse("Role::Medic"))})
	for reading, err := range series.SealLines(os.Stdin) {
		if err := pulse.PostReading(context.Background(), must(reading, err)); err != nil {
			log.Fatal(err)
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
