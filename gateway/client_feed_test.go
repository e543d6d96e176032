package gateway_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/store"
)

// withFeed runs test with a reader of the prefix "w/".
func withFeed(t *testing.T, test func(*testing.T, *site, gateway.Feed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := new(site)
		s.use(newStore(t))
		test(t, s, gateway.Feed{Client: serveFleet(t, edhoc.DefaultProfile, s, nettest.Faults{}).collection().Client, Name: "w/"})
	})
}

// write makes a post of each NAME+DATA and a put of each NAME=DATA, a millisecond apart.
func (s *site) write(t *testing.T, changes string) {
	t.Helper()
	f := fixture{t, s.objects.Load()}
	for change := range strings.FieldsSeq(changes) {
		time.Sleep(time.Millisecond)
		method, at := coap.POST, strings.IndexAny(change, "+=")
		if change[at] == '=' {
			method = coap.PUT
		}
		must.Succeed(t, f.ServeCoAP(f.request(sensor, method, "/objects/"+change[:at], change[at+1:])).Err())
	}
}

// expectFeed checks the items after a place, in the form that write takes. A "!" is a page
// that has Moved, and a "?" follows a name whose item has an error.
func expectFeed(t *testing.T, f gateway.Feed, place gateway.Place, want string) gateway.Place {
	t.Helper()
	var got []string
	for page, err := range f.Pages(t.Context(), place) {
		if must.Get(page, err).Moved {
			got = append(got, "!")
		}
		for _, i := range page.Items {
			sign := "+"
			if i.Err != nil {
				sign = "?"
			} else if i.ID == "" {
				sign = "="
			}
			got = append(got, i.Name+sign+string(i.Data))
		}
		place = page.Place
	}
	if strings.Join(got, " ") != want {
		t.Errorf("read %.200q, want %.200q", strings.Join(got, " "), want)
	}
	return place
}

func (s *site) allow(t *testing.T, prefixes ...string) {
	t.Helper()
	rules := gateway.Rules{Grants: []gateway.Grant{{Peers: []string{"*"}, Allow: gateway.Write}}}
	for _, prefix := range prefixes {
		rules.Grants = append(rules.Grants, gateway.Grant{Peers: []string{"*"}, Prefix: prefix, Allow: gateway.Read})
	}
	must.Succeed(t, s.objects.Load().SetRules(rules))
}

func TestFeedHasWhatTheRulesAllowAndNoMore(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		must.Get(s.store().Put(t.Context(), gateway.Object{Name: "./headers/x"}, strings.NewReader("own"), gateway.PutOptions{}))
		s.write(t, "w/a+1 w/b+2 other+3 w/c=old w/a+4 w/c=new")
		place := expectFeed(t, f, gateway.Place{}, "w/a+1 w/b+2 w/a+4 w/c=new")
		expectFeed(t, gateway.Feed{Client: f.Client}, gateway.Place{}, "w/a+1 w/b+2 other+3 w/a+4 w/c=new")
		expectFeed(t, f, place, "")

		s.allow(t, "w/a", "w/d/")
		s.write(t, "w/b+5 w/d/new+6 w/c=hidden w/a+7")
		expectFeed(t, f, place, "w/d/new+6 w/a+7")
		expectFeed(t, f, gateway.Place{Cursor: place.Cursor}, "w/d/new+6 w/a+7")

		s.allow(t, "other")
		direct := fixture{t, s.objects.Load()}
		for _, target := range []string{"w/?feed", "w/?feed&after=0", "w/a?feed&after=0"} {
			direct.do(medic, coap.GET, "/objects/"+target, "", coap.Forbidden)
		}
		for _, query := range []string{"after=x", "after=1&check=zz", "after=1&check=1.0.0.%20"} {
			direct.do(medic, coap.GET, "/objects/?feed&"+query, "", coap.BadRequest)
		}
	})
}

// A madeUp store has a feed of its own.
type madeUp struct {
	gateway.Store
	feed func(ctx context.Context, after uint64, yield func(gateway.Change, error) bool)
}

func (m madeUp) Feed(ctx context.Context, _ string, after gateway.FeedCursor) iter.Seq2[gateway.Change, error] {
	return func(yield func(gateway.Change, error) bool) { m.feed(ctx, after.At.Sequence, yield) }
}

func changeAt(sequence uint64, kind gateway.ChangeKind, name string) gateway.Change {
	return gateway.Change{
		Kind: kind, Name: name, Cursor: gateway.FeedCursor{At: gateway.Mark{Feed: 1, Sequence: sequence}},
		Time: time.UnixMilli(1), Entry: gateway.Entry{ID: "id", Data: fmt.Append(nil, sequence)},
	}
}

func TestOneRequestSearchesOnlySoFar(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		const last = 20_000
		longest, slow := 0, false
		s.use(madeUp{s.store(), func(ctx context.Context, after uint64, yield func(gateway.Change, error) bool) {
			if deadline, bounded := ctx.Deadline(); slow && bounded && after < last-1 { // the store itself passes over the rest
				time.Sleep(time.Until(deadline) + 1)
				yield(changeAt(min(after+9000, last-1), gateway.CaughtUp, ""), ctx.Err())
				return
			}
			for at := after + 1; at < last; at++ {
				if longest = max(longest, int(at-after)); !yield(changeAt(at, gateway.EntryAdded, "w/hidden"), nil) {
					return
				}
			}
			_ = yield(changeAt(last, gateway.EntryAdded, "w/a"), nil) && yield(changeAt(last, gateway.CaughtUp, ""), nil)
		}})
		s.allow(t, "w/a", "w/z")
		if expectFeed(t, f, gateway.Place{}, "w/a+20000"); longest > 4096 {
			t.Errorf("one request went through %d changes", longest)
		}
		slow, longest = true, 0
		if expectFeed(t, f, gateway.Place{}, "w/a+20000"); longest > 1 {
			t.Error("the store was given no deadline")
		}
	})
}

func TestFeedShowsDamageAndGoesOn(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		s.use(madeUp{s.store(), func(_ context.Context, _ uint64, yield func(gateway.Change, error) bool) {
			_ = yield(changeAt(1, 0, "w/a"), errDamage) && yield(changeAt(2, 0, "w/hidden"), errDamage) && yield(changeAt(3, 0, ""), errDamage) &&
				yield(changeAt(4, gateway.EntryAdded, "w/a"), nil) && yield(changeAt(4, gateway.CaughtUp, ""), nil)
		}})
		s.allow(t, "w/a", "w/z")
		expectFeed(t, f, gateway.Place{}, "w/a? ? w/a+4")
	})
}

func TestFeedNoticesAnotherStore(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		s.write(t, "w/a+1")
		place := expectFeed(t, f, gateway.Place{}, "w/a+1")
		s.write(t, "w/a+2")
		backup := backupOf(t, s.store())
		s.use(newStore(t))
		must.Get(gateway.Restore(t.Context(), s.store(), bytes.NewReader(backup)))
		s.write(t, "w/b+3")
		place = expectFeed(t, f, expectFeed(t, f, place, "! w/a+2 w/b+3"), "")

		s.use(newStore(t))
		s.write(t, "w/a+4 w/a+5 w/a+6 w/a+7 w/a+8")
		expectFeed(t, f, place, "! w/a+4 w/a+5 w/a+6 w/a+7 w/a+8")
	})
}

// The store keeps its marks apart by the clock's seconds, so this is as with a clock that was reset.
func TestFeedNoticesFilesThatWerePutBack(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		dir := t.TempDir()
		open := func() func() error {
			objects := must.Get(store.OpenObjects(dir))
			s.use(objects)
			return objects.Close
		}
		closeStore := open()
		s.write(t, "w/a+1")
		must.Succeed(t, closeStore())
		copied := must.Get(os.ReadFile(filepath.Join(dir, "objects.db")))

		closeStore = open()
		s.write(t, "w/a+2 other+3") // the place is past a change that the reader does not get
		place := expectFeed(t, f, gateway.Place{}, "w/a+1 w/a+2")
		must.Succeed(t, closeStore())
		closeStore = open()
		expectFeed(t, f, place, "")
		must.Succeed(t, closeStore())

		must.Succeed(t, os.WriteFile(filepath.Join(dir, "objects.db"), copied, 0o600))
		closeStore = open()
		defer func() { must.Succeed(t, closeStore()) }()
		expectFeed(t, f, place, "! w/a+1")
		s.write(t, "w/a+4 w/a+5 w/a+6")
		expectFeed(t, f, place, "! w/a+1 w/a+4 w/a+5 w/a+6")
	})
}

// An intercepted handler lets a test step in ahead of a request.
type intercepted struct {
	coap.Handler
	before func(*coap.Request)
}

func (h intercepted) ServeCoAP(r *coap.Request) *coap.Response {
	h.before(r)
	return h.Handler.ServeCoAP(r)
}

func TestFeedFetchesLargeObjectsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, meanwhile := new(site), ""
		s.use(newStore(t))
		handler := intercepted{s, func(r *coap.Request) {
			if change := meanwhile; len(r.Query) == 0 {
				meanwhile = ""
				s.write(t, change)
			}
		}}
		f := gateway.Feed{Client: serveFleet(t, edhoc.DefaultProfile, handler, nettest.Faults{}).collection().Client, Name: "w/"}
		first, second := "w/big="+strings.Repeat("x", 66_000), "w/big="+strings.Repeat("y", 66_000)
		s.write(t, "w/a+1 "+first+" w/a+2")
		expectFeed(t, f, gateway.Place{}, "w/a+1 "+first+" w/a+2")
		meanwhile = second
		expectFeed(t, f, gateway.Place{}, "w/a+1 w/a+2 "+second)
		f.MaxObject = 65_999
		expectFeed(t, f, gateway.Place{}, "w/a+1 w/a+2 w/big?")
	})
}

func TestAnObjectThatIsAlwaysReplacedHoldsUpNoOtherName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, big, restless := new(site), "w/big="+strings.Repeat("x", 66_000), true
		s.use(newStore(t))
		handler := intercepted{s, func(r *coap.Request) {
			if restless && len(r.Query) == 0 {
				s.write(t, big)
			}
		}}
		f := gateway.Feed{Client: serveFleet(t, edhoc.DefaultProfile, handler, nettest.Faults{}).collection().Client, Name: "w/"}
		s.write(t, "w/a+1 "+big+" w/a+2")
		place := expectFeed(t, f, gateway.Place{}, "w/a+1 w/a+2")
		restless = false
		expectFeed(t, f, place, big)
	})
}

func TestAnObjectThatStaysOutOfReachIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(site)
		s.use(newStore(t))
		handler := coap.HandlerFunc(func(r *coap.Request) *coap.Response {
			if len(r.Query) == 0 {
				return &coap.Response{Code: coap.NotFound}
			}
			return s.ServeCoAP(r)
		})
		f := gateway.Feed{Client: serveFleet(t, edhoc.DefaultProfile, handler, nettest.Faults{}).collection().Client, Name: "w/"}
		s.write(t, "w/big="+strings.Repeat("x", 66_000)+" w/a+1")
		for _, err := range f.Pages(t.Context(), gateway.Place{}) {
			if !errors.Is(err, coap.ErrChanged) {
				t.Errorf("got %v, which would hide all that follows the object", err)
			}
		}
	})
}

func TestFeedOfAnObjectHasEachVersionOnce(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		f.Name = "w/state"
		s.write(t, "w/state=1")
		place := expectFeed(t, f, expectFeed(t, f, gateway.Place{}, "w/state=1"), "")
		s.write(t, "w/state=2")
		expectFeed(t, f, place, "w/state=2")
		for _, err := range (&gateway.Collection{Client: f.Client, Name: f.Name}).Entries(t.Context(), 0) {
			must.Fail(t, err, "not a collection")
		}
	})
}

func TestFeedRefusesANameThatWasNotAskedFor(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		s.use(madeUp{s.store(), func(_ context.Context, _ uint64, yield func(gateway.Change, error) bool) {
			_ = yield(changeAt(1, gateway.EntryAdded, "other"), nil) && yield(changeAt(1, gateway.CaughtUp, ""), nil)
		}})
		for _, err := range f.Pages(t.Context(), gateway.Place{}) {
			must.Fail(t, err, "not asked for")
		}
	})
}

func TestFollowerOfAPrefixStartsOfflineAndMeetsNewNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(site)
		s.use(newStore(t))
		network := serveFleet(t, edhoc.DefaultProfile, s, nettest.Faults{})
		connect := func(up bool) { network.SetFilter(func(nettest.Datagram) bool { return up }) }
		connect(false)
		f, seen := gateway.Feed{Client: network.collection().Client, Name: "w/"}, make(chan string, 10)
		go func() {
			for page, err := range f.Follow(t.Context(), gateway.Place{}) {
				if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, coap.ErrClientClosed) {
					t.Error(err)
				}
				for _, item := range page.Items {
					seen <- string(item.Data)
				}
			}
		}()
		expect := func(want string, within time.Duration) {
			t.Helper()
			if time.Sleep(within); len(seen) != 1 || <-seen != want {
				t.Fatalf("%s did not come, once, in %v", want, within)
			}
		}
		for _, data := range []string{"1", "2"} {
			connect(false)
			s.write(t, "w/a+"+data)
			time.Sleep(2 * time.Hour)
			connect(true)
			expect(data, 30*time.Minute)
		}
		s.write(t, "w/new/name=3")
		expect("3", time.Second)
	})
}

func TestContentFormatIsKept(t *testing.T) {
	withFeed(t, func(t *testing.T, s *site, f gateway.Feed) { //nolint:thelper // the test itself
		text := gateway.Format{Number: 0, Stated: true}
		c := &gateway.Collection{Client: f.Client, Name: "w/a", ContentFormat: text}
		must.Succeed(t, c.Post(t.Context(), "single", nil))
		must.Get(c.PostAll(t.Context(), []gateway.Entry{{ID: "in"}, {ID: "batch"}}))
		count := 0
		for e, err := range c.Entries(t.Context(), 0) {
			if count++; must.Get(e, err).Format != text || e.Added.IsZero() || e.Writer == (gateway.Owner{}) {
				t.Errorf("read %+v", e)
			}
		}
		if count != 3 {
			t.Errorf("read %d entries", count)
		}

		direct := fixture{t, s.objects.Load()}
		for _, query := range []string{"format=50", "batch&format=65536", "batch&format=50&id=1", "batch=1&format=50"} {
			direct.do(sensor, coap.POST, "/objects/w/b?"+query, "\x01\x82\x41a\x40", coap.BadRequest)
		}
		// An object in CBOR must not pass for a collection.
		for _, c := range []struct{ stated, accept, want uint32 }{{50, 0, 50}, {50, 42, 42}, {60, 0, 42}, {60, 60, 60}, {40, 0, 42}, {63, 0, 42}} {
			put, get := direct.request(sensor, coap.PUT, "/objects/w/o", ""), direct.request(medic, coap.GET, "/objects/w/o", "")
			put.Options.SetUint(coap.ContentFormat, c.stated)
			must.Succeed(t, direct.ServeCoAP(put).Err())
			if c.accept != 0 {
				get.Options.SetUint(coap.Accept, c.accept)
			}
			resp, _ := direct.serve(get, coap.Content)
			if got, _ := resp.Options.Uint(coap.ContentFormat); got != c.want {
				t.Errorf("%+v: got %d", c, got)
			}
		}
	})
}
