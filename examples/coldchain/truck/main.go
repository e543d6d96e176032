// Truck is the device of docs/coldchain.md. Each line of its input is a temperature, which it
// seals, keeps on disk, and sends when it can. It prints each reading that is safe.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/keyfetch"
	"github.com/tarn/tarn/gateway/outbox"
)

func main() {
	name := flag.String("name", "truck1", "the name of its key")
	depot := flag.String("depot", "coap://127.0.0.1", "the gateway")
	timeout := flag.Duration("ack-timeout", 2*time.Second, "the first wait for an answer, with which all others scale")
	flag.Parse()
	ctx := context.Background()

	client := &coap.Client{
		Servers:      []string{*depot},
		EDHOC:        must(edhoc.NewEndpoint(edhoc.Config{Keys: must(keyfile.LoadKeys(*name + ".key")), Trust: must(keyfile.LoadTrust("depot.cred"))})),
		Transmission: coap.Transmission{AckTimeout: *timeout},
		Patience:     coap.Patience{Waiting: func(cause error) { log.Println("waiting:", cause) }},
	}
	keeper := &keyfetch.Keeper{Paths: []string{"authority/public.key"}, Schemes: []abe.Scheme{covercrypt.Scheme()}}
	series := keeper.Series(ctx, abe.Address{Policy: must(policy.Parse("Team::Quality"))})
	box := must(outbox.Open(*name+".outbox", &gateway.Collection{Client: client, Name: "trucks/" + *name + "/celsius"}, outbox.Config{Series: series}))

	probe := bufio.NewScanner(os.Stdin)
	for probe.Scan() {
		// The gateway knows only when a reading arrived, which may be days later.
		reading := time.Now().UTC().Format(time.RFC3339) + " " + probe.Text()
		check(box.Add(ctx, []byte(reading)))
		fmt.Println(reading)
	}
	check(probe.Err())
	check(box.Flush(ctx))
	box.Close()
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
