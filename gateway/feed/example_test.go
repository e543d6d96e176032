package feed_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway/feed"
)

// A backend follows every truck, and goes on from its cursor after a restart.
func ExampleReader() {
	var client *coap.Client // of the gateway
	var key abe.UserKey     // from the authority

	trucks := &feed.Reader{Client: client, Name: "trucks/", Keys: feed.Keys(key), CursorFile: "trucks.cursor"}
	for reading, err := range trucks.Follow(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s %s: %s\n", reading.Time, reading.Name, reading.Data)
	}
}
