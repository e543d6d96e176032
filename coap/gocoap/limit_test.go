package gocoap

import (
	"bytes"
	"errors"
	"testing"

	"github.com/plgd-dev/go-coap/v3/message"

	"github.com/tarn/tarn/internal/test/tier"
)

func TestBodyOverTheLimitIsNotCutShort(t *testing.T) {
	tier.OnlyLong(t, "copies 64 MiB")
	if _, err := received(t.Context(), nil, message.Message{}, bytes.NewReader(make([]byte, maxBody+2))); !errors.Is(err, errTooLarge) {
		t.Errorf("got %v", err)
	}
}
