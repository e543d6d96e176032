package gateway_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
)

// reading returns what looks like a reading to a gateway, which opens none.
func reading(number uint32) abe.SealedReading {
	r := abe.SealedReading{Header: []byte("\x62tn\x03, as a series' header begins"), Number: number}
	sum := sha256.Sum256(r.Header)
	r.Series = abe.SeriesID(sum[:8])
	r.Data = append(binary.BigEndian.AppendUint32(sum[:8:8], number), make([]byte, 16)...)
	return r
}

func expectHeader(t *testing.T, c *gateway.Collection, when string) {
	t.Helper()
	if got, err := c.SeriesHeader(t.Context(), reading(0).Series); !bytes.Equal(got, reading(0).Header) {
		t.Errorf("%s, the header is %q: %v", when, got, err)
	}
}

// A site is a gateway whose store a test can replace, as a client finds it after
// it has fallen back to another, or after the store's files were rolled back.
type site struct {
	objects atomic.Pointer[gateway.Objects]
	// first makes it like the first release, which takes any reading and any cursor.
	first    bool
	requests atomic.Int32
}

func (s *site) use(store gateway.Store) {
	s.objects.Store(&gateway.Objects{Store: store, Logger: slog.New(slog.DiscardHandler)})
}

func (s *site) store() gateway.Store { return s.objects.Load().Store }

func (s *site) ServeCoAP(r *coap.Request) *coap.Response {
	s.requests.Add(1)
	if s.first && slices.ContainsFunc(r.Query, func(q string) bool {
		return q == "reading" || q == "batch" || q == "feed" || strings.HasPrefix(q, "check=")
	}) {
		return coap.Errorf(coap.BadRequest, "no such query argument")
	}
	resp := s.objects.Load().ServeCoAP(r)
	if s.first && resp.Code == coap.PreconditionFailed {
		return &coap.Response{Code: coap.Content} // an acknowledgement, or an empty page
	}
	return resp
}

// eachRelease runs test against this gateway, and against one like the first release.
func eachRelease(t *testing.T, test func(*testing.T, *site, *gateway.Collection)) {
	t.Helper()
	for name, first := range map[string]bool{"current": false, "first": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &site{first: first}
				s.use(newStore(t))
				test(t, s, serveFleet(t, edhoc.DefaultProfile, s, nettest.Faults{}).collection())
			})
		})
	}
}

func TestHeaderIsPostedAgainWhereItIsMissing(t *testing.T) {
	eachRelease(t, func(t *testing.T, s *site, c *gateway.Collection) { //nolint:thelper // the test itself
		must.Succeed(t, c.PostReading(t.Context(), reading(0)))
		before := s.requests.Load()
		must.Succeed(t, c.PostReading(t.Context(), reading(1)))
		if n := s.requests.Load() - before; n != 1 && !s.first || n > 2 {
			t.Errorf("a reading took %d requests", n)
		}

		must.Succeed(t, must.Get(c.Client.Delete(t.Context(), gateway.TargetOf(c.Name))).Err())
		must.Succeed(t, c.PostReading(t.Context(), reading(2)))
		expectHeader(t, c, "after a delete")

		s.use(newStore(t))
		must.Succeed(t, c.PostReading(t.Context(), reading(3)))
		expectHeader(t, c, "in another store")
		must.Get(c.Entry(t.Context(), fmt.Sprint(reading(3).Series, ".3")))
	})
}

func TestHeaderLastsAsLongAsItsReadings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects := &gateway.Objects{Store: newStore(t)}
		rules := gateway.DefaultRules()
		rules.Allowances = []gateway.Allowance{{Peers: []string{"*"}, Retention: 10 * time.Minute}}
		must.Succeed(t, objects.SetRules(rules))
		c := serveFleet(t, edhoc.DefaultProfile, objects, nettest.Faults{}).collection()
		pass := func(d time.Duration) {
			time.Sleep(d)
			must.Succeed(t, objects.Store.Expire(t.Context(), time.Now()))
		}
		expectEmpty := func(when string) {
			for o := range objects.Store.List(t.Context(), "") {
				if !strings.HasPrefix(o.Name, "./clock/") {
					t.Errorf("%s, the store has %q", when, o.Name)
				}
			}
		}
		for n := range uint32(6) {
			must.Succeed(t, c.PostReading(t.Context(), reading(n)))
			pass(9 * time.Minute)
			expectHeader(t, c, fmt.Sprint("after reading ", n))
		}
		f := fixture{t, objects}
		f.expect(medic, "/objects", "</objects/ward/pulse>;sz=28;entries=1")

		restored := newFixture(t)
		tally := must.Get(gateway.Restore(t.Context(), restored.Store, bytes.NewReader(backupOf(t, objects.Store))))
		if tally != (gateway.Tally{Entries: 1, Bytes: 28}) {
			t.Errorf("one reading and the copy of its header count as %+v", tally)
		}
		restored.expect(medic, fmt.Sprint("/objects/ward/pulse?id=", reading(0).Series), string(reading(0).Header))

		pass(2 * time.Minute)
		expectEmpty("after the last reading")
		if _, err := c.SeriesHeader(t.Context(), reading(0).Series); !errors.Is(err, abe.ErrUnknownSeries) {
			t.Errorf("a header that is gone: %v", err)
		}

		for n := range uint32(2) {
			must.Succeed(t, c.PostReading(t.Context(), reading(6+n)))
			pass(time.Minute)
		}
		must.Succeed(t, must.Get(c.Client.Delete(t.Context(), gateway.TargetOf(c.Name))).Err())
		expectEmpty("after a delete")
	})
}

// A forgetful store loses the collection just before each append.
type forgetful struct{ gateway.Store }

func (s forgetful) Append(ctx context.Context, name string, owner gateway.Owner, entries []gateway.Entry, q gateway.Quota) ([]gateway.Receipt, error) {
	must.Do(s.Delete(ctx, name, owner))
	return s.Store.Append(ctx, name, owner, entries, q)
}

func TestReadingWithoutItsHeaderIsNotAcknowledged(t *testing.T) {
	f, r := newFixture(t), reading(0)
	byID := fmt.Sprint("/objects/c?id=", r.Series, ".0") // as the first release posts it
	f.do(sensor, coap.POST, byID, string(r.Data), coap.PreconditionFailed)
	f.do(sensor, coap.POST, "/objects/c?reading", string(r.Data), coap.PreconditionFailed)
	f.do(medic, coap.GET, "/objects/c", "", coap.NotFound)

	f.do(sensor, coap.POST, fmt.Sprint("/objects/c?id=", r.Series), string(r.Header), coap.Created)
	f.do(sensor, coap.POST, byID, string(r.Data), coap.Created)
	f.do(sensor, coap.POST, "/objects/c?reading", string(r.Data), coap.Changed)
	f.do(sensor, coap.POST, "/objects/c?reading", "short", coap.BadRequest)
	f.do(sensor, coap.POST, "/objects/c?reading&id=1", string(r.Data), coap.BadRequest)

	f.Store = forgetful{f.Store}
	f.do(sensor, coap.POST, "/objects/c?reading", string(reading(1).Data), coap.PreconditionFailed)
	// Nor is it stored, or a reader would pass over it before the header is back.
	f.do(medic, coap.GET, "/objects/c", "", coap.NotFound)
}

// retaining returns a fixture that keeps entries for ten minutes, and has the header in c.
func retaining(t *testing.T) fixture {
	t.Helper()
	f, rules := newFixture(t), gateway.DefaultRules()
	rules.Allowances = []gateway.Allowance{{Peers: []string{"*"}, Retention: 10 * time.Minute}}
	must.Succeed(t, f.SetRules(rules))
	f.do(sensor, coap.POST, fmt.Sprint("/objects/c?id=", reading(0).Series), string(reading(0).Header), coap.Created)
	return f
}

// sweepAfter lets time pass, and removes what has expired.
func (f fixture) sweepAfter(d time.Duration) {
	f.Helper()
	time.Sleep(d)
	must.Succeed(f.T, f.Store.Expire(f.Context(), time.Now()))
}

func TestAnotherPeersReadingLeavesNoCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := retaining(t)
		time.Sleep(time.Minute)
		f.do(medic, coap.POST, "/objects/c?reading", string(reading(0).Data), coap.Forbidden)
		for o := range f.Store.List(t.Context(), "./headers/") {
			t.Errorf("the store has %q", o.Name)
		}
	})
}

// A sensor of the first release cannot post the header again, so it needs no refusal
// that can be avoided.
func TestCopyServesACollectionThatHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := retaining(t)
		time.Sleep(time.Second)
		f.do(sensor, coap.POST, "/objects/c?reading", string(reading(0).Data), coap.Created)
		f.sweepAfter(10 * time.Minute)
		f.do(medic, coap.GET, "/objects/c", "", coap.NotFound)
		f.do(sensor, coap.POST, "/objects/c?reading", string(reading(1).Data), coap.Created)
		f.sweepAfter(9 * time.Minute)
		f.expect(medic, fmt.Sprint("/objects/c?id=", reading(0).Series), string(reading(0).Header))
	})
}

func TestOnlyAHeaderOutlastsTheRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := retaining(t)
		digest := sha256.Sum256([]byte("private"))
		ids := []string{"1798745364437379", fmt.Sprintf("%x", digest[:8])} // a time, and a digest
		for _, id := range ids {
			f.do(sensor, coap.POST, "/objects/c?id="+id, "private", coap.Created)
		}
		time.Sleep(9 * time.Minute)
		f.do(sensor, coap.POST, "/objects/c", "later", coap.Created)
		f.sweepAfter(2 * time.Minute)
		for _, id := range ids {
			f.do(medic, coap.GET, "/objects/c?id="+id, "", coap.NotFound)
		}
	})
}

func TestDamagedHeaderIsNoHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := reading(0)
		header, damaged := fmt.Sprint("/objects/c?id=", r.Series), string(r.Header)+"!"
		f := newFixture(t)
		f.do(sensor, coap.POST, header, damaged, coap.Created)
		f.do(sensor, coap.POST, "/objects/c?reading", string(r.Data), coap.PreconditionFailed)

		f = retaining(t)
		time.Sleep(time.Minute)
		f.do(sensor, coap.POST, "/objects/c?reading", string(r.Data), coap.Created)
		for copied := range f.Store.List(t.Context(), "./") {
			must.Get(f.Store.Put(t.Context(), copied, strings.NewReader(damaged), gateway.PutOptions{}))
		}
		f.do(sensor, coap.POST, "/objects/c?reading", string(reading(1).Data), coap.Created)
		f.sweepAfter(9 * time.Minute)
		f.expect(medic, header, string(r.Header))
	})
}

func TestSecondRestoreKeepsTheHeaderOfLaterReadings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, moved := retaining(t), newFixture(t)
		for n := range uint32(2) {
			time.Sleep(4 * time.Minute)
			old.do(sensor, coap.POST, "/objects/c?reading", string(reading(n).Data), coap.Created)
			must.Get(gateway.Restore(t.Context(), moved.Store, bytes.NewReader(backupOf(t, old.Store))))
		}
		moved.sweepAfter(3 * time.Minute)
		moved.sweepAfter(6 * time.Minute)
		moved.expect(medic, fmt.Sprint("/objects/c?id=", reading(1).Series, ".1"), string(reading(1).Data))
		moved.expect(medic, fmt.Sprint("/objects/c?id=", reading(1).Series), string(reading(1).Header))
	})
}

// A deleting handler removes the collection just before it serves one reading.
type deleting struct {
	*site
	id string // of that reading
}

func (d *deleting) ServeCoAP(r *coap.Request) *coap.Response {
	if id, _ := r.QueryValue("id"); id == d.id {
		name, _ := gateway.NameOf(r.Path)
		o, _, _ := d.store().Get(r.Context(), name)
		must.Do(d.store().Delete(r.Context(), name, o.Owner))
		d.id = "none"
	}
	return d.site.ServeCoAP(r)
}

func TestHeaderIsPostedAgainToAGatewayThatWasUpgraded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{first: true}
		s.use(newStore(t))
		c := serveFleet(t, edhoc.DefaultProfile, &deleting{s, fmt.Sprint(reading(1).Series, ".1")}, nettest.Faults{}).collection()
		must.Succeed(t, c.PostReading(t.Context(), reading(0)))
		s.first = false
		must.Succeed(t, c.PostReading(t.Context(), reading(1)))
		expectHeader(t, c, "after a delete")
	})
}

// A hooked store lets a test step in before each Delete, and fail it.
type hooked struct {
	gateway.Store
	beforeDelete func(name string) error
}

func (s hooked) Delete(ctx context.Context, name string, owner gateway.Owner) error {
	if err := s.beforeDelete(name); err != nil {
		return err
	}
	return s.Store.Delete(ctx, name, owner)
}

// onlyTheCopy returns a fixture whose collection has a reading, and no longer its header's entry.
func onlyTheCopy(t *testing.T) fixture {
	t.Helper()
	f := retaining(t)
	f.Logger = slog.New(slog.DiscardHandler)
	time.Sleep(9 * time.Minute)
	f.do(sensor, coap.POST, "/objects/c?reading", string(reading(0).Data), coap.Created)
	f.sweepAfter(2 * time.Minute)
	return f
}

func TestFailedDeleteLeavesTheHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := onlyTheCopy(t)
		f.Store = hooked{f.Store, func(name string) error {
			if name == "c" {
				return gateway.ErrUnavailable
			}
			return nil
		}}
		f.do(sensor, coap.DELETE, "/objects/c", "", coap.ServiceUnavailable)
		f.expect(medic, fmt.Sprint("/objects/c?id=", reading(0).Series), string(reading(0).Header))
	})
}

func TestReadingThatComesDuringADeleteKeepsItsHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := onlyTheCopy(t)
		f.Store = hooked{f.Store, func(name string) error {
			if name != "c" { // the copy is about to go
				f.do(sensor, coap.POST, "/objects/c", "begins the collection again", coap.Created)
				f.do(sensor, coap.POST, "/objects/c?reading", string(reading(1).Data), coap.Created)
			}
			return nil
		}}
		f.do(sensor, coap.DELETE, "/objects/c", "", coap.Deleted)
		f.sweepAfter(10*time.Minute - time.Second)
		f.expect(medic, fmt.Sprint("/objects/c?id=", reading(0).Series), string(reading(0).Header))
	})
}

// A dying store makes no change after the first Delete of a copy.
type dying struct {
	gateway.Store
	dead *bool
}

func (s dying) Delete(ctx context.Context, name string, owner gateway.Owner) error {
	err := s.Store.Delete(ctx, name, owner)
	*s.dead = name != "c"
	return err
}

func (s dying) Put(ctx context.Context, o gateway.Object, body io.Reader, options gateway.PutOptions) (bool, error) {
	if *s.dead {
		return false, gateway.ErrUnavailable
	}
	return s.Store.Put(ctx, o, body, options)
}

func TestCrashInADeleteLeavesTheHeaderOfAReadingThatRacedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, dead := onlyTheCopy(t), false
		f.Store = dying{hooked{f.Store, func(name string) error {
			if name != "c" {
				f.do(sensor, coap.POST, "/objects/c", "begins the collection again", coap.Created)
				f.do(sensor, coap.POST, "/objects/c?reading", string(reading(1).Data), coap.Created)
				time.Sleep(5 * time.Minute) // so this reading outlasts the header's entry
				f.do(sensor, coap.POST, "/objects/c?reading", string(reading(2).Data), coap.Created)
			}
			return nil
		}}, &dead}
		f.do(sensor, coap.DELETE, "/objects/c", "", coap.Deleted)
		dead = false
		f.sweepAfter(10*time.Minute - time.Second)
		f.expect(medic, fmt.Sprint("/objects/c?id=", reading(0).Series), string(reading(0).Header))
	})
}
