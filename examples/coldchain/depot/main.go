// Depot is the gateway of docs/coldchain.md. It keeps the trucks' readings for 30 days, and
// cannot open them.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/responder"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:5683", "the address, for UDP and TCP")
	flag.Parse()

	config := func() (responder.Config, error) {
		c := responder.Defaults()
		c.Keys, c.Trust, c.Listen = []string{"depot.key"}, []string{"trusted"}, []string{*listen}
		c.Access = []gateway.Grant{
			{Peers: []string{"truck*"}, Prefix: "trucks/{name}/", Allow: gateway.Write},
			{Peers: []string{"office"}, Prefix: "trucks/", Allow: gateway.Read},
		}
		c.Quotas = []gateway.Allowance{{Peers: []string{"truck*"}, Retention: 30 * 24 * time.Hour}}
		return c, nil
	}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ready := func(r *responder.Responder) { log.Println("listening on", r.URLs[0][0]) }
	if err := responder.Run(ctx, responder.Options{Config: config}, ready); err != nil {
		log.Fatal(err)
	}
}
