package zone

import "testing"

func TestANumberedInterfaceIsNotTakenForAnEscape(t *testing.T) {
	for _, c := range [][2]string{
		{Unescape("[fe80::1%251]:1", false), "[fe80::1%251]:1"},
		{Unescape("[fe80::1%251]:1", true), "[fe80::1%1]:1"},
		{Unescape("[fe80::1%25]:1", true), "[fe80::1%25]:1"},
		{EscapeURL("coap://[fe80::1%25]/"), "coap://[fe80::1%2525]/"},
		{EscapeURL("coap://[::1]/a%20[b%20]"), "coap://[::1]/a%20[b%20]"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
