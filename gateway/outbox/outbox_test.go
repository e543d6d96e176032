package outbox

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/internal/gatewaytest"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/store"
)

const name = "truck/temperature"

// A truck is a writer with an outbox, and its gateway.
type truck struct {
	*testing.T
	*gatewaytest.Site
	dir string

	mu      sync.Mutex
	reports []error
}

func onTruck(t *testing.T, test func(*truck)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		objects := must.Get(store.OpenObjects(t.TempDir()))
		t.Cleanup(func() { objects.Close() })
		test(&truck{T: t, Site: gatewaytest.New(t, objects, "truck"), dir: filepath.Join(t.TempDir(), "spool", "outbox")})
	})
}

func (k *truck) collection() *gateway.Collection {
	return &gateway.Collection{Client: k.Client("truck"), Name: name}
}

func (k *truck) open(to *gateway.Collection) *Outbox {
	o := must.Get(Open(k.dir, to, Config{Limit: MinLimit, Report: func(err error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.reports = append(k.reports, err)
	}}))
	k.Cleanup(o.Close)
	return o
}

func (k *truck) add(o *Outbox, readings ...string) {
	k.Helper()
	for _, reading := range readings {
		must.Succeed(k.T, o.Add(k.Context(), []byte(reading)))
	}
}

// leave puts readings in the outbox, as a run does that never reaches its gateway.
func (k *truck) leave(to *gateway.Collection, readings ...string) {
	k.SetReachable(false)
	o := k.open(to)
	synctest.Wait() // for the sender to take what is there
	k.add(o, readings...)
	o.Close()
	k.SetReachable(true)
}

func (k *truck) wantStored(want ...string) (entries []gateway.Entry) {
	k.Helper()
	var got []string
	for e, err := range k.Store.Entries(k.Context(), name, 0) {
		entries, got = append(entries, e), append(got, string(must.Get(e, err).Data))
	}
	if !slices.Equal(got, want) {
		k.Errorf("the gateway has %d entries, %.12q; want %d, %.12q", len(got), got, len(want), want)
	}
	return entries
}

func (k *truck) wantReports(want ...error) {
	k.Helper()
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.EqualFunc(k.reports, want, errors.Is) {
		k.Errorf("the reports are %q, want %q", k.reports, want)
	}
}

func (k *truck) files(pattern string) []string {
	return must.Get(filepath.Glob(filepath.Join(k.dir, pattern)))
}

func numbered(count, size int) (readings []string) {
	for i := range count {
		readings = append(readings, fmt.Sprintf("%-*d", size, i))
	}
	return readings
}

// series returns a header, and parcels that pass for its readings with a gateway.
func series(tag byte, count int) (parcels []gateway.Parcel) {
	header := append([]byte("btn\x03\x01"), tag)
	id, _ := abe.IdentifyHeader(header)
	for i := range count {
		data := append(append(id[:], 0, 0, 0, byte(i)), "sixteen byte tag"...)
		parcels = append(parcels, gateway.ParcelOf(abe.SealedReading{Data: data, Header: header}))
	}
	return parcels
}

func TestReadingsOutlastARestartAndArriveOnceInOrder(t *testing.T) {
	onTruck(t, func(k *truck) {
		k.SetReachable(false)
		o, first, second := k.open(k.collection()), series(1, 2), series(2, 1)
		k.add(o, "plain")
		must.Get(o.AddParcels(k.Context(), slices.Concat(first, second)...))
		o.Close()
		asJSON := k.collection()
		asJSON.ContentFormat = gateway.Format{Number: 50, Stated: true}
		k.leave(asJSON, "{}")
		saved := filepath.Join(k.TempDir(), "saved")
		must.Succeed(k.T, os.CopyFS(saved, os.DirFS(k.dir)))

		for range 2 { // the second time as after a crash between the acknowledgement and the removal
			o = k.open(k.collection())
			must.Succeed(k.T, o.Flush(k.Context()))
			o.Close()
			entries := k.wantStored("plain", string(first[0].Header), string(first[0].Data), string(first[1].Data),
				string(second[0].Header), string(second[0].Data), "{}")
			if entries[0].Format.Stated || entries[6].Format != asJSON.ContentFormat || len(k.files("*.outbox")) > 0 {
				k.Errorf("the formats are %v and %v, and %q are left", entries[0].Format, entries[6].Format, k.files("*.outbox"))
			}
			must.Succeed(k.T, os.Remove(filepath.Join(k.dir, lockFile)))
			must.Succeed(k.T, os.CopyFS(k.dir, os.DirFS(saved)))
		}
		k.wantReports()
	})
}

func TestReadingsOfSeveralGoroutinesAreSealedFirstAndKeptInThatOrder(t *testing.T) {
	structure := must.Get(policy.ParseStructure([]byte(`{"dimensions": [{"name": "Role", "values": ["Medic"]}]}`)))
	master := must.Get(covercrypt.Scheme().Setup(abe.Config{Structure: structure}))
	key := must.Get(master.Issue(abe.Grant{Holder: "ann", Address: abe.Address{Attributes: policy.MustParseSet("Role::Medic")}}))
	onTruck(t, func(k *truck) {
		k.SetReachable(false)
		o := must.Get(Open(k.dir, k.collection(), Config{Series: &abe.Series{
			To:   abe.Address{Policy: policy.MustParse("Role::Medic")},
			Keys: func() ([]abe.PublicKey, error) { return []abe.PublicKey{must.Get(master.Public())}, nil },
		}}))
		defer o.Close()
		var writers sync.WaitGroup
		for range 4 {
			writers.Go(func() { k.add(o, "a secret", "a secret", "a secret") })
		}
		writers.Wait()
		for _, path := range k.files("*.outbox") {
			if bytes.Contains(must.Get(os.ReadFile(path)), []byte("a secret")) {
				k.Errorf("%s has a reading in the clear", path)
			}
		}

		k.SetReachable(true)
		must.Succeed(k.T, o.Flush(k.Context()))
		reader, next := &abe.SeriesReader{Keys: []abe.UserKey{key}}, uint32(0)
		for e, err := range k.Store.Entries(k.Context(), name, 0) {
			if _, isHeader := abe.IdentifyHeader(must.Get(e, err).Data); isHeader {
				must.Succeed(k.T, reader.AddHeader(e.Data))
				continue
			}
			if reading := must.Get(reader.Open(e.Data)); string(reading.Data) != "a secret" || reading.Number != next {
				k.Errorf("reading %d is %q, in the place of number %d", reading.Number, reading.Data, next)
			}
			next++
		}
		if next != 12 {
			k.Errorf("%d readings arrived", next)
		}
	})
}

func TestFullOutboxHoldsItsWriterBack(t *testing.T) {
	onTruck(t, func(k *truck) {
		k.SetReachable(false)
		o, readings := k.open(k.collection()), numbered(40, 3000)
		ctx, cancel := context.WithTimeout(k.Context(), time.Hour)
		defer cancel()
		accepted := 0
		var err error
		for ; err == nil; accepted++ {
			err = o.Add(ctx, []byte(readings[accepted]))
		}
		accepted--
		var used int64
		for _, path := range k.files("*") {
			used += inBlocks(must.Get(os.Stat(path)).Size())
		}
		if !errors.Is(err, ErrFull) || used > MinLimit || used != o.Usage().Waiting || accepted < 17 {
			k.Errorf("%d readings take %d bytes, reported as %v; then: %v", accepted, used, o.Usage(), err)
		}
		k.wantReports(ErrFull)

		time.AfterFunc(24*time.Hour, func() { k.SetReachable(true) })
		k.add(o, readings[accepted:]...)
		must.Succeed(k.T, o.Flush(k.Context()))
		k.wantStored(readings...)
		if err := o.Add(k.Context(), make([]byte, MinLimit)); !errors.Is(err, ErrFull) {
			k.Errorf("a reading that can never fit: %v", err)
		}
		must.Fail(k.T, o.Add(k.Context(), make([]byte, gateway.MaxEntrySize+1)), "for an entry")
	})
}

func TestFullDiskHoldsItsWriterBack(t *testing.T) {
	onTruck(t, func(k *truck) {
		k.SetReachable(false)
		o := k.open(k.collection())
		o.folder.write = func(path string, data []byte, perm fs.FileMode) error {
			if !o.folder.empty() {
				return syscall.ENOSPC
			}
			return safefile.Write(path, data, perm)
		}
		time.AfterFunc(time.Hour, func() { k.SetReachable(true) })
		k.add(o, "1", "2")
		must.Succeed(k.T, o.Flush(k.Context()))
		k.wantStored("1", "2")
	})
}

func TestWriterThatIsStartedForEachReadingFillsItsFiles(t *testing.T) {
	onTruck(t, func(k *truck) {
		to, readings := k.collection(), numbered(20, 10) // more than MinLimit has blocks
		k.leave(to, strings.Repeat("x", sheetTarget))
		for _, reading := range readings {
			k.leave(to, reading)
		}
		if files := k.files("*.outbox"); len(files) > 3 {
			k.Errorf("the outbox has %d files", len(files))
		}
	})
}

func TestRefusalKeepsEverythingAndIsTriedAgain(t *testing.T) {
	onTruck(t, func(k *truck) {
		must.Succeed(k.T, k.SetRules(gateway.Rules{}))
		o := k.open(k.collection())
		k.add(o, "1", "2")
		time.Sleep(failurePause / 2)
		err := o.Flush(k.Context()) // which tries again at once
		must.Fail(k.T, err, "4.03")
		k.wantReports(k.reports[0], err)
		must.Fail(k.T, o.Add(k.Context(), make([]byte, MinLimit-blockSize)), "full: POST")

		must.Succeed(k.T, k.SetRules(gateway.DefaultRules()))
		time.Sleep(2 * failurePause)
		k.wantStored("1", "2")
	})
}

func TestQuotaIsWaitedOutOnlyIfExpiryMakesRoom(t *testing.T) {
	onTruck(t, func(k *truck) {
		limit := func(a gateway.Allowance) {
			rules := gateway.DefaultRules()
			a.Peers = []string{"*"}
			rules.Allowances = []gateway.Allowance{a}
			must.Succeed(k.T, k.SetRules(rules))
		}
		limit(gateway.Allowance{Quota: gateway.Quota{Items: 1}, Retention: time.Hour})
		o := k.open(k.collection())
		k.add(o, "1", "2")
		time.AfterFunc(2*time.Hour, func() { must.Succeed(k.T, k.Store.Expire(k.Context(), time.Now())) })
		must.Succeed(k.T, o.Flush(k.Context()))
		k.wantStored("2")

		k.add(o, strings.Repeat("3", 6000))
		for _, hopeless := range []gateway.Allowance{{Quota: gateway.Quota{Items: 1}}, {Quota: gateway.Quota{Bytes: 5000}, Retention: time.Hour}} {
			limit(hopeless)
			must.Fail(k.T, o.Flush(k.Context()), "quota")
		}
		if usage := o.Usage(); usage.Waiting == 0 || usage.Aside > 0 {
			k.Errorf("the outbox has %+v", usage)
		}
	})
}

func TestReadingThatNoGatewayTakesIsSetAside(t *testing.T) {
	onTruck(t, func(k *truck) {
		k.Intercept(func(r *coap.Request) *coap.Response {
			if r.Size <= 2000 {
				return k.ServeCoAP(r)
			}
			resp := coap.Errorf(coap.RequestEntityTooLarge, "too large")
			resp.Options.SetUint(coap.Size1, 2000)
			return resp
		})
		o, large := k.open(k.collection()), bytes.Repeat([]byte("x"), 2001)
		must.Get(o.AddParcels(k.Context(), gateway.Parcel{ID: "a", Data: []byte("1")}, gateway.Parcel{ID: "../b", Data: large},
			gateway.Parcel{ID: "a", Data: []byte("other")}, gateway.Parcel{ID: "c", Data: []byte("2")}))
		must.Succeed(k.T, o.Flush(k.Context()))
		k.wantStored("1", "2")
		k.wantReports(ErrSetAside, ErrSetAside)
		aside := k.files("aside/*")
		if len(aside) != 2 || !bytes.Equal(must.Get(os.ReadFile(aside[0])), large) || o.Usage() != (Usage{Aside: 2 * blockSize}) {
			k.Errorf("%q are set aside, and the usage is %+v", aside, o.Usage())
		}

		must.Fail(k.T, o.Add(k.Context(), make([]byte, MinLimit-2*blockSize)), "8192 are set aside")
		must.Succeed(k.T, os.RemoveAll(filepath.Join(k.dir, asideFolder)))
		must.Succeed(k.T, o.Add(k.Context(), make([]byte, MinLimit-2*blockSize)))
	})
}

func TestNameInUseSetsNothingAside(t *testing.T) {
	onTruck(t, func(k *truck) {
		to := k.collection()
		must.Succeed(k.T, must.Get(to.Client.Put(k.Context(), gateway.TargetOf(name), strings.NewReader("an object"))).Err())
		o := k.open(to)
		k.add(o, "1")
		must.Fail(k.T, o.Flush(k.Context()), "4.09")
		if usage := o.Usage(); usage.Waiting == 0 || usage.Aside > 0 {
			k.Errorf("the outbox has %+v", usage)
		}
	})
}

func TestDamageCostsOnlyWhatItTouches(t *testing.T) {
	onTruck(t, func(k *truck) {
		k.leave(k.collection(), "first", "second", "third")
		k.leave(k.collection(), "fourth")
		for _, path := range k.files("*.outbox") {
			must.Succeed(k.T, os.WriteFile(path, bytes.ReplaceAll(must.Get(os.ReadFile(path)), []byte("second"), []byte("secund")), 0o600))
		}
		o := k.open(k.collection())
		k.add(o, "fifth")
		must.Succeed(k.T, o.Flush(k.Context()))
		k.wantStored("first", "third", "fourth", "fifth")
		k.wantReports(ErrSetAside)
		if aside := k.files("aside/*"); len(aside) != 1 || !bytes.Contains(must.Get(os.ReadFile(aside[0])), []byte("secund")) {
			k.Errorf("%q are set aside", aside)
		}
	})
}

func TestFolderServesOneProcessAndOneCollection(t *testing.T) {
	onTruck(t, func(k *truck) {
		k.SetReachable(false)
		o := k.open(k.collection())
		k.add(o, "1")
		_, err := Open(k.dir, k.collection(), Config{})
		must.Fail(k.T, err, "in use by another process")
		o.Close()
		if err := o.Add(k.Context(), nil); !errors.Is(err, ErrClosed) {
			k.Errorf("after Close: %v", err)
		}
		_, err = Open(k.dir, &gateway.Collection{Name: "other"}, Config{})
		must.Fail(k.T, err, "has readings for /objects/truck/temperature")

		future := appendRecord(nil, append([]byte("\x00\x6b"+magic), version+1))
		must.Succeed(k.T, os.WriteFile(k.files("*.outbox")[0], future, 0o600))
		_, err = Open(k.dir, k.collection(), Config{})
		must.Fail(k.T, err, "format version 2")
	})
}

var record = flag.Bool("record", false, "write the golden file if it is missing")

func goldenSheet(tb testing.TB) (sheet, []byte) {
	tb.Helper()
	s := sheet{label{name, gateway.Format{Stated: true}}, slices.Concat([]gateway.Parcel{{ID: "a", Data: []byte("4.2")}}, series(1, 2), series(2, 1))}
	d := draft{label: s.label}
	for _, p := range s.parcels {
		d.add(p)
	}
	path := filepath.Join("testdata", "v1.outbox")
	if *record {
		_ = safefile.WriteNew(path, d.encode(), safefile.Public) // one that is there stays
	}
	stored := must.Get(os.ReadFile(path))
	if !bytes.Equal(stored, d.encode()) {
		tb.Errorf("the format has changed: %x", d.encode())
	}
	return s, stored
}

func sameParcel(a, b gateway.Parcel) bool {
	return a.ID == b.ID && bytes.Equal(a.Data, b.Data) && bytes.Equal(a.Header, b.Header)
}

func TestEveryFlipAndTearIsNoticedAndInventsNothing(t *testing.T) {
	want, stored := goldenSheet(t)
	if got, err := decodeSheet(stored); err != nil || got.label != want.label || !slices.EqualFunc(got.parcels, want.parcels, sameParcel) {
		t.Fatalf("the golden file has %v, %v", got, err)
	}
	for i := range stored {
		flipped := slices.Clone(stored)
		flipped[i] ^= 0x10
		for kind, data := range [][]byte{flipped, stored[:i], append(slices.Clone(stored[:i]), make([]byte, len(stored)-i)...)} {
			got, err := decodeSheet(data)
			if !errors.Is(err, errDamaged) || kind == 0 && len(got.parcels) < 2 {
				t.Errorf("damage %d at byte %d leaves %d parcels: %v", kind, i, len(got.parcels), err)
			}
			for _, p := range got.parcels {
				if !slices.ContainsFunc(want.parcels, func(q gateway.Parcel) bool { return sameParcel(p, q) }) {
					t.Errorf("damage %d at byte %d makes %q", kind, i, p)
				}
			}
		}
	}
}

func FuzzDecodeSheet(f *testing.F) {
	_, stored := goldenSheet(f)
	f.Add(stored, []byte{readingRecord, 0x40})
	f.Fuzz(func(t *testing.T, file, body []byte) {
		s, _ := decodeSheet(appendRecord(slices.Clip(file), body)) // so that some get past the checksum
		for _, p := range s.parcels {
			must.Succeed(t, checkParcel(p))
		}
	})
}
