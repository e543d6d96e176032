//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

var (
	portlessURL   = regexp.MustCompile(`(coap(?:\+tcp)?://127\.0\.0\.1)([^:\d.]|$)`)
	responderLine = regexp.MustCompile(`\btarn responder\b[^\n;&|#]*`)
	configFlag    = regexp.MustCompile(`--config[ =](\S+)`)
	listenKey     = regexp.MustCompile(`(?m)^listen = `)
	namedPort     = regexp.MustCompile(`(?:127\.0\.0\.1:|--metrics |metrics = ")(\d+)(?:[^.\d]|$)`)
	wholeNumber   = regexp.MustCompile(`\b\d+\b`)
	// address matches whatever follows a URL's scheme or a setting that takes an address.
	address  = regexp.MustCompile(`(?:://|-listen[ =]|--metrics[ =]|(?:listen|metrics) = \[?")(?:[a-z+]+://)?([^\s/"';]*)`)
	goInPage = regexp.MustCompile(`(?m)^go .*`)
)

// onOwnPorts returns the blocks of a page that a terminal acts on, with free ports in place of the page's.
func onOwnPorts(t *testing.T, page []block) []block {
	t.Helper()
	page, err := replacePorts(page, func() string { return quietPort(t) })
	must.Succeed(t, err)
	return page
}

func replacePorts(page []block, newPort func() string) ([]block, error) {
	page = spellOutPorts(page)
	ports, own := map[string]string{}, map[string]bool{}
	for _, b := range page {
		for _, m := range namedPort.FindAllStringSubmatch(b.text, -1) {
			if ports[m[1]] == "" && b.language != "output" {
				ports[m[1]] = newPort()
				own[ports[m[1]]] = true
			}
		}
	}
	for i, b := range page {
		page[i].text = wholeNumber.ReplaceAllStringFunc(b.text, func(n string) string {
			if port, ok := ports[n]; ok {
				return port
			}
			return n
		})
		if b.language == "output" {
			continue
		}
		for _, m := range address.FindAllStringSubmatch(page[i].text, -1) {
			if !own[strings.TrimPrefix(m[1], "127.0.0.1:")] {
				return nil, fmt.Errorf("%q is not a port of the test's own", m[0])
			}
		}
		if line := goInPage.FindString(b.text); line != "" {
			return nil, fmt.Errorf("%q needs a checkout, so it belongs in a console block", line)
		}
	}
	return page, nil
}

// spellOutPorts writes each default address in full, and keeps every address on loopback.
func spellOutPorts(page []block) (spelt []block) {
	listens := map[string]bool{} // whether a file that the page has written says where to listen
	for _, b := range page {
		b.text = strings.ReplaceAll(b.text, "0.0.0.0:", "127.0.0.1:")
		b.text = portlessURL.ReplaceAllString(b.text, "$1:5683$2")
		switch {
		case b.file != "":
			listens[b.file] = listenKey.MatchString(b.text)
		case b.language == "sh":
			b.text = responderLine.ReplaceAllStringFunc(strings.ReplaceAll(b.text, "\\\n", " "), func(line string) string {
				if config := configFlag.FindStringSubmatch(line); strings.Contains(line, "--listen") || config != nil && listens[config[1]] {
					return line
				}
				return strings.Replace(line, "tarn responder", "tarn responder --listen 127.0.0.1:5683", 1)
			})
		case b.language != "output":
			continue
		}
		spelt = append(spelt, b)
	}
	return spelt
}

var givenPorts sync.Map

// quietPort returns a free port below those that the system hands out, so that no other
// socket takes it while its server is away. It returns none twice.
func quietPort(t *testing.T) string {
	t.Helper()
	for range 100 {
		port := strconv.Itoa(20000 + rand.N(12000))
		if _, given := givenPorts.LoadOrStore(port, true); given {
			continue
		}
		stream, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		must.Succeed(t, stream.Close())
		if packets, err := net.ListenPacket("udp", "127.0.0.1:"+port); err == nil {
			must.Succeed(t, packets.Close())
			return port
		}
	}
	t.Fatal("found no free port")
	return ""
}

// This only rewrites text. None of these commands runs.
func TestAPageReachesOnlyItsOwnPorts(t *testing.T) {
	for command, want := range map[string]string{
		"tarn responder --key k &":                   "tarn responder --listen 127.0.0.1:7 --key k &",
		"tarn responder --config unseen.toml &":      "tarn responder --listen 127.0.0.1:7 --config unseen.toml &",
		"tarn responder --listen 0.0.0.0:5684 &":     "tarn responder --listen 127.0.0.1:7 &",
		"tarn initiator get coap+tcp://127.0.0.1/a":  "tarn initiator get coap+tcp://127.0.0.1:7/a",
		"tarn initiator handshake coap://127.0.0.1":  "tarn initiator handshake coap://127.0.0.1:7",
		"tarn responder --listen :5683 &":            "",
		"tarn initiator get coap://gateway.example/": "",
		"observe --to mqtt://127.0.0.1/topic":        "",
	} {
		page, err := replacePorts([]block{{language: "sh", text: command}}, func() string { return "7" })
		if want == "" && err == nil || want != "" && !slices.Equal(page, []block{{language: "sh", text: want}}) {
			t.Errorf("%s became %v (%v), want %q", command, page, err, want)
		}
	}
}
