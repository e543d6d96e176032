package listen

import (
	"net"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestMetricsStayOnLoopbackUnlessAHostIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"9683": "127.0.0.1:9683", ":9683": "127.0.0.1:9683", "0.0.0.0:9683": "0.0.0.0:9683", "[::1]:1": "[::1]:1", "localhost": "",
	} {
		if got, err := MetricsAddress(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, error %v", text, got, err)
		}
	}
}

func TestAZoneMayBeEscapedAndMustBeThere(t *testing.T) {
	for _, scheme := range []string{"", "coap://", "coap+tcp://"} {
		for _, zone := range []string{"%eth0", "%25eth0"} {
			if p, err := Parse(scheme + "[fe80::1" + zone + "]:5683"); p.address != "[fe80::1%eth0]:5683" || err != nil {
				t.Errorf("%s%s: got %q, %v", scheme, zone, p.address, err)
			}
		}
		_, err := Parse(scheme + "[fe80::1]:5683")
		must.Fail(t, err, "needs a zone")
	}
	_, err := MetricsAddress("[fe80::1]:9683")
	must.Fail(t, err, "needs a zone")
}

// zoneless is a listener as Linux reports one on a link-local address.
type zoneless struct{ net.Listener }

func (zoneless) Addr() net.Addr { return &net.TCPAddr{IP: net.ParseIP("fe80::1"), Port: 5683} }

func TestTheURLOfATCPListenerKeepsItsZone(t *testing.T) {
	if got := (Sockets{TCP: zoneless{}, zone: "eth0"}).URLs()[0]; got != "coap+tcp://[fe80::1%25eth0]:5683" {
		t.Errorf("got %s", got)
	}
}
