package contacts

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/store"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func TestKnownPeerCostsNoAllocationAndNoLock(t *testing.T) {
	var table Table
	peer, now := &coap.Peer{ID: strconv.Itoa(1 << 30), Name: "sensor", Profile: "classic"}, noon
	table.Touch(peer, now)
	table.mu.Lock() // so that a Touch which wants it never returns
	allocations := testing.AllocsPerRun(99, func() {
		now = now.Add(time.Second)
		table.Touch(peer, now)
	})
	table.mu.Unlock()
	if got := table.All()[0]; allocations != 0 || got.Last != now {
		t.Errorf("%v allocations, and the contact is %+v", allocations, got)
	}
	table.Touch(&coap.Peer{ID: peer.ID, Name: "sensor", Profile: "classic", Local: cred.Fingerprint{2}}, now)
	if got := table.All(); len(got) != 1 || got[0].Local[0] != 2 {
		t.Errorf("after a session with another key of ours: %+v", got)
	}
}

func TestFullTableForgetsThoseSilentLongest(t *testing.T) {
	table := Table{limit: 20}
	for i := range 100 {
		now := noon.Add(time.Duration(i) * time.Second)
		table.Touch(&coap.Peer{ID: "busy"}, now)
		table.Touch(&coap.Peer{ID: strconv.Itoa(i)}, now)
	}
	if n := len(table.All()); n > 20 || n != table.size() || table.find("busy") == nil || table.find("85") == nil || table.find("79") != nil {
		t.Errorf("the table has %+v", table.All())
	}
}

func TestGatewaysShareTheLatestContact(t *testing.T) {
	objects := must.Get(store.OpenObjects(t.TempDir()))
	defer objects.Close()
	var a, b, later Table
	a.Touch(&coap.Peer{ID: "both", Profile: "new"}, noon.Add(time.Minute))
	a.Touch(&coap.Peer{ID: "misdated"}, time.Now().AddDate(50, 0, 0))
	b.Touch(&coap.Peer{ID: "both", Profile: "old"}, noon)
	b.Touch(&coap.Peer{ID: "misdated"}, noon)
	b.Touch(&coap.Peer{ID: "one"}, noon)
	shared := Shared{objects}
	must.Succeed(t, errors.Join(a.save(t.Context(), shared), b.save(t.Context(), shared), later.Load(t.Context(), shared)))
	want := []Contact{{"both", noon.Add(time.Minute), Details{Profile: "new"}}, {ID: "misdated", Last: noon}, {ID: "one", Last: noon}}
	if got := later.All(); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestDamagedFileIsReportedAndReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "peers")
	must.Succeed(t, os.WriteFile(path, golden()[:30], 0o600))
	var table Table
	table.Touch(&coap.Peer{ID: "a"}, noon)
	if err := table.save(t.Context(), File(path)); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
	must.Succeed(t, new(Table).Load(t.Context(), File(path)))
}

func golden() []byte { return must.Get(os.ReadFile("testdata/v1.peers")) }

func TestVersion1IsReadAndWrittenTheSame(t *testing.T) {
	want := []Contact{
		{"0a0b", noon, Details{"sensor", "pq-kem", cred.Fingerprint{1}, noon.AddDate(1, 0, 0), "\x01\xff"}},
		{ID: "oscore:lamp", Last: noon, Details: Details{Name: "lamp"}},
	}
	if got, err := decode(golden()); err != nil || !slices.Equal(got, want) || !bytes.Equal(encode(want), golden()) {
		t.Errorf("got %+v, error %v", got, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(golden())
	f.Fuzz(func(t *testing.T, data []byte) {
		contacts, _ := decode(data)
		if again, err := decode(encode(contacts)); err != nil || !slices.Equal(again, contacts) {
			t.Errorf("%+v came back as %+v, error %v", contacts, again, err)
		}
	})
}
