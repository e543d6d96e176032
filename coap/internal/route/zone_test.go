package route

import (
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestAZoneMayBeEscapedAndIsNeededToDial(t *testing.T) {
	for _, url := range []string{"coap://[fe80::1%eth0]", "coap://[fe80::1%25eth0]", "COAP://[fe80::1%eth0]:5683/"} {
		if got := must.Get(parseOrigin(url)).address(); got != "[fe80::1%eth0]:5683" {
			t.Errorf("%s is at %s", url, got)
		}
	}
	_, err := New(t.Context(), "coap://[fe80::1]", Config{})
	must.Fail(t, err, "needs a zone")
	if _, err := New(t.Context(), "coap://[fe80::1]", Config{Proxy: "coap://[::1]"}); err != nil {
		t.Errorf("the proxy knows its own interfaces: %v", err)
	}
}
