package feed_test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/store"
)

// A world is an authority and a gateway in memory, with one client for all who use them.
type world struct {
	*testing.T
	client   *coap.Client
	objects  atomic.Pointer[gateway.Objects]
	fetches  atomic.Int32 // of single entries, such as headers
	master   abe.MasterKey
	keys     []abe.UserKey
	file     string
	warnings []string

	refuseFetches atomic.Bool // as for a name that has become an object
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		structure := must.Get(policy.ParseStructure([]byte(`{"dimensions": [{"name": "Role", "values": ["Medic", "Pilot"]}]}`)))
		w := &world{T: t, master: must.Get(covercrypt.Scheme().Setup(abe.Config{Structure: structure})), file: filepath.Join(t.TempDir(), "place")}
		w.issue("Role::Medic")
		w.newStore()

		profile := must.Get(edhoc.ParseProfile(edhoc.DefaultProfile))
		own, device := must.Get(profile.GenerateKey(edhoc.Responder, "gateway", nil)), must.Get(profile.GenerateKey(edhoc.Initiator, "sensor", nil))
		endpoint := func(key, peer *cred.Key) *edhoc.Endpoint {
			return must.Get(edhoc.NewEndpoint(edhoc.Config{Keys: []*cred.Key{key}, Trust: must.Get(cred.NewSet(peer.Credential()))}))
		}
		network := nettest.NewNetwork(nettest.Faults{})
		server, socket := &coap.Server{EDHOC: endpoint(own, device), Handler: w}, network.Listen("10.0.0.1:5683")
		go func() { _ = server.Serve(socket) }() // until Close
		w.client = &coap.Client{
			Servers: []string{"coap://10.0.0.1"}, EDHOC: endpoint(device, own),
			DialPacket: func(context.Context, string) (net.PacketConn, net.Addr, error) {
				return network.Listen("10.0.1.1:0"), socket.LocalAddr(), nil
			},
		}
		t.Cleanup(func() { w.client.Close(); server.Close() })
		test(w)
	})
}

func (w *world) ServeCoAP(r *coap.Request) *coap.Response {
	if _, single := r.QueryValue("id"); single && r.Method == coap.GET {
		w.fetches.Add(1)
		if w.refuseFetches.Load() {
			return &coap.Response{Code: coap.Conflict}
		}
	}
	return w.objects.Load().ServeCoAP(r)
}

func (w *world) newStore() gateway.Store {
	objects := must.Get(store.OpenObjects(w.TempDir()))
	w.Cleanup(func() { objects.Close() })
	w.objects.Store(&gateway.Objects{Store: objects})
	return objects
}

// issue replaces the readers' key.
func (w *world) issue(attributes string) {
	w.keys = []abe.UserKey{must.Get(w.master.Issue(abe.Grant{Holder: "reader", Address: abe.Address{Attributes: policy.MustParseSet(attributes)}}))}
}

func (w *world) public() abe.PublicKey { return must.Get(w.master.Public()) }

// device returns what posts each word as a reading of one series.
func (w *world) device(name, to string) func(words string) {
	collection := &gateway.Collection{Client: w.client, Name: name}
	series := &abe.Series{To: abe.Address{Policy: policy.MustParse(to)}, Keys: func() ([]abe.PublicKey, error) { return []abe.PublicKey{w.public()}, nil }}
	return func(words string) {
		var readings []abe.SealedReading
		for word := range strings.FieldsSeq(words) {
			readings = append(readings, must.Get(series.Seal([]byte(word))))
		}
		must.Get(collection.PostReadings(w.Context(), readings))
	}
}

func (w *world) post(name, id string, data []byte) {
	must.Succeed(w, (&gateway.Collection{Client: w.client, Name: name}).Post(w.Context(), id, data))
}

// reader returns a new reader of "w/", as after a restart.
func (w *world) reader() *feed.Reader {
	return &feed.Reader{
		Client: w.client, Name: "w/", CursorFile: w.file,
		Keys:  func(context.Context, bool) ([]abe.UserKey, error) { return w.keys, nil },
		Warnf: func(format string, args ...any) { w.warnings = append(w.warnings, fmt.Sprintf(format, args...)) },
	}
}

func (w *world) read(r *feed.Reader) (all []feed.Reading) {
	w.Helper()
	for reading, err := range r.Read(w.Context()) {
		must.Succeed(w, err)
		all = append(all, reading)
	}
	return all
}

func (w *world) expect(r *feed.Reader, want string) []feed.Reading {
	w.Helper()
	readings := w.read(r)
	if got := wordsOf(readings); got != want {
		w.Errorf("read %q, want %q; the warnings are %q", got, want, w.warnings)
	}
	return readings
}

func wordsOf(readings []feed.Reading) string {
	var words []string
	for _, r := range readings {
		words = append(words, string(r.Data))
	}
	return strings.Join(words, " ")
}
