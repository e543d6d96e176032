package gocoap_test

import (
	"context"
	"log"

	"github.com/plgd-dev/go-coap/v3/mux"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/coap/gocoap"
	"github.com/tarn/tarn/edhoc"
)

func ExampleNewHandler() {
	var endpoint *edhoc.Endpoint // with the server's key, and whom it trusts
	router := mux.NewRouter()

	server := &coap.Server{EDHOC: endpoint, Handler: gocoap.NewHandler(router)}
	log.Fatal(server.ListenAndServe(":5683"))
}

func ExampleDial() {
	var client *coap.Client // of the server
	ctx := context.Background()

	conn, err := gocoap.Dial(ctx, client)
	if err != nil {
		log.Fatal(err)
	}
	log.Print(conn.Get(ctx, "/temperature"))
}
