package coap_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strings"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
)

func check[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// endpoints makes two keys that trust each other. A real program loads its own
// with package keyfile.
func endpoints() (gateway, sensor *edhoc.Endpoint) {
	profile := check(edhoc.ParseProfile("pq-kem"))
	gatewayKey := check(profile.GenerateKey(edhoc.Responder, "gateway", nil))
	sensorKey := check(profile.GenerateKey(edhoc.Initiator, "sensor", nil))
	endpoint := func(own, peer *cred.Key) *edhoc.Endpoint {
		return check(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{own}, Trust: check(cred.NewSet(peer.Credential()))}))
	}
	return endpoint(gatewayKey, sensorKey), endpoint(sensorKey, gatewayKey)
}

// connect serves a handler on loopback and returns a client for it.
func connect(handler coap.Handler) (client *coap.Client, stop func()) {
	gateway, sensor := endpoints()
	socket := check(net.ListenPacket("udp", "127.0.0.1:0"))
	server := &coap.Server{EDHOC: gateway, Handler: handler}
	go func() { _ = server.Serve(socket) }()
	client = &coap.Client{Servers: []string{"coap://" + socket.LocalAddr().String()}, EDHOC: sensor}
	return client, func() {
		client.Close()
		server.Close()
	}
}

func Example() {
	var mux coap.ServeMux
	mux.HandleFunc("/readings", func(r *coap.Request) *coap.Response {
		reading, err := io.ReadAll(r.Body)
		if err != nil {
			return coap.Errorf(coap.BadRequest, "%v", err)
		}
		fmt.Printf("%s reports %s under %s\n", r.Peer.Name, reading, r.Peer.Profile)
		return &coap.Response{Code: coap.Changed}
	})
	client, stop := connect(&mux)
	defer stop()

	resp := check(client.Post(context.Background(), "/readings", strings.NewReader("21.5")))
	fmt.Println(resp.Peer.Name, "answers", resp.Code)
	// Output:
	// sensor reports 21.5 under pq-kem
	// gateway answers 2.04 Changed
}

func ExampleClient_Observe() {
	changed, count := make(chan struct{}, 1), 0
	client, stop := connect(coap.HandlerFunc(func(*coap.Request) *coap.Response {
		count++
		resp := coap.Bytes(coap.Content, fmt.Append(nil, "state ", count))
		resp.Changed = changed
		return resp
	}))
	defer stop()

	for resp, err := range client.Observe(check(coap.NewRequest(context.Background(), coap.GET, "/state", nil))) {
		state := string(check(io.ReadAll(check(resp, err).Body)))
		if fmt.Println(state); state == "state 3" {
			break
		}
		changed <- struct{}{}
	}
	// Output:
	// state 1
	// state 2
	// state 3
}

func ExampleServer() {
	gateway, _ := endpoints()
	var mux coap.ServeMux

	server := &coap.Server{EDHOC: gateway, Handler: &mux}
	log.Fatal(server.ListenAndServe(":5683"))
}

func ExampleClient() {
	_, sensor := endpoints()
	ctx := context.Background()

	client := &coap.Client{Servers: []string{"coap://192.0.2.1"}, EDHOC: sensor}
	defer client.Close()
	resp, err := client.Post(ctx, "/readings", strings.NewReader("21.5"))
	if err == nil {
		err = resp.Err() // a 4.xx or 5.xx
	}
	fmt.Println(err)
}

func ExampleClient_Observe_untilAnError() {
	var client *coap.Client // of the gateway

	req := &coap.Request{Method: coap.GET, Path: []string{"readings"}}
	for resp, err := range client.Observe(req) {
		if err == nil {
			_, err = io.Copy(os.Stdout, resp.Body) // read each body before going on
		}
		if err != nil {
			log.Print(err)
			break // leaving the loop cancels the observation
		}
	}
}
