package gateway_test

import (
	"context"
	"log"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store"
)

// Sensors write under their own names and medics read. Serve objects as the
// Handler of a coap.Server.
func ExampleObjects() {
	disk, err := store.OpenObjects("tarn-state")
	if err != nil {
		log.Fatal(err)
	}
	objects := &gateway.Objects{Store: disk}
	err = objects.SetRules(gateway.Rules{
		Grants: []gateway.Grant{
			{Peers: []string{"sensor-*"}, Prefix: "{name}/", Allow: gateway.Write | gateway.Delete},
			{Peers: []string{"medic-*"}, Allow: gateway.Read},
		},
		Allowances: []gateway.Allowance{
			{Peers: []string{"*"}, Quota: gateway.Quota{Bytes: 100 << 20}, Retention: 30 * 24 * time.Hour},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	go func() { // a retention holds only if something sweeps
		for range time.Tick(10 * time.Minute) {
			if err := objects.Expire(context.Background()); err != nil {
				log.Print(err)
			}
		}
	}()
}
