// Office is the follower of docs/coldchain.md. It opens every truck's readings, and forwards
// them to an MQTT broker.
package main

import (
	"context"
	"flag"
	"log"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/gateway/forward"
	"github.com/tarn/tarn/gateway/keyfetch"
)

func main() {
	// Over TCP a follower learns at once that the gateway's process has ended.
	depot := flag.String("depot", "coap+tcp://127.0.0.1", "the gateway")
	broker := flag.String("broker", "mqtt://127.0.0.1/coldchain", "the broker, and the start of each topic")
	timeout := flag.Duration("ack-timeout", 2*time.Second, "the first wait for an answer, with which all others scale")
	flag.Parse()

	client := &coap.Client{
		Servers:      []string{*depot},
		EDHOC:        must(edhoc.NewEndpoint(edhoc.Config{Keys: must(keyfile.LoadKeys("office.key")), Trust: must(keyfile.LoadTrust("depot.cred"))})),
		Transmission: coap.Transmission{AckTimeout: *timeout},
		Patience:     coap.Patience{Waiting: func(cause error) { log.Println("waiting:", cause) }},
	}
	keeper := &keyfetch.Keeper{Paths: []string{"office.abekey"}, Schemes: []abe.Scheme{covercrypt.Scheme()}}
	trucks := &feed.Reader{Client: client, Name: "trucks/", Keys: keeper.UserKeys, CursorFile: "office.cursor"}

	// The cursor moves only past what the broker has acknowledged, so it is safe to be killed.
	log.Fatal(trucks.FollowTo(context.Background(), must(forward.Open(*broker, forward.Options{}))))
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
