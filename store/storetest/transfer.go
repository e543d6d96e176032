package storetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
)

func transferMovesANameWhole(s *suite) {
	for _, size := range []int{5, large} {
		o := gateway.Object{Name: "x", Owner: alice, Version: gateway.Version{1}, Format: gateway.Format{Stated: true}, Modified: epoch, Expires: epoch.Add(time.Hour)}
		_, err := s.a.Put(s.Context(), o, bytes.NewReader(noise(size)), gateway.PutOptions{})
		s.expect(err, nil)
		s.expect(s.a.Transfer(s.Context(), "x", bob, alice), gateway.ErrNotOwner)
		s.expect(s.a.Transfer(s.Context(), "x", alice, alice), nil)
		s.expect(s.a.Transfer(s.Context(), "x", alice, bob), nil)
		s.expect(s.a.Expire(s.Context(), epoch), nil) // which clears away what no name refers to

		o.Owner, o.Size, o.Writers = bob, int64(size), o.Writers.With(0, alice)
		if got, body := s.get("x"); got != o || !bytes.Equal(body, noise(size)) {
			s.Fatalf("got %+v with %d bytes, want %+v", got, len(body), o)
		}
		s.expect(s.put("x", alice, nil, unlimited), gateway.ErrNotOwner)
		s.expect(s.b.Delete(s.Context(), "x", bob), nil)
	}
	s.expect(s.a.Transfer(s.Context(), "x", alice, bob), gateway.ErrNotFound)
}

func transferMovesTheUsage(s *suite) {
	size, items := gateway.Quota{Bytes: 11 * unit}, gateway.Quota{Items: 3}
	s.expect(s.put("own", bob, nil, unlimited), nil)
	for _, id := range []string{"1", "2"} {
		s.expect(s.post("c", alice, id, noise(3*unit), unlimited), nil)
	}
	s.expect(s.a.Transfer(s.Context(), "c", alice, bob), nil)
	s.expect(s.put("b", bob, noise(5*unit), size), gateway.ErrQuota)
	s.expect(s.put("b", bob, nil, items), gateway.ErrQuota)
	s.expect(s.put("b", bob, noise(3*unit), size), nil)
	s.expect(s.put("a", alice, noise(10*unit), gateway.Quota{Bytes: 11 * unit, Items: 1}), nil)
}

func historyKeepsItsWriters(s *suite) {
	carol := gateway.Owner{'c'}
	post := func(owner gateway.Owner, n int) {
		id := strconv.Itoa(n)
		s.add(owner, gateway.Entry{Cursor: 1, ID: id, Data: []byte(id), Writer: carol, Added: epoch, Expires: epoch.Add(time.Duration(n) * time.Hour)})
	}
	transfer := func(name string, from, to gateway.Owner) { s.expect(s.a.Transfer(s.Context(), name, from, to), nil) }
	expect := func(want ...string) {
		s.Helper()
		got, _ := s.feed(s.b, "", gateway.FeedCursor{})
		if slices.Sort(got); !slices.Equal(got, want) {
			s.Fatalf("the feed is %q, want %q", got, want)
		}
		for _, e := range s.entries("c", 0) {
			if !slices.Contains(want, string(e.Writer[:1])+" add c "+e.ID) {
				s.Fatalf("entry %s has the writer %c", e.ID, e.Writer[0])
			}
		}
	}
	s.expect(s.put("o", alice, nil, unlimited), nil)
	transfer("o", alice, carol)
	transfer("o", carol, bob)
	post(alice, 1)
	transfer("c", alice, carol) // who writes nothing
	transfer("c", carol, bob)
	post(bob, 2)
	post(bob, 1) // a repetition, as from the outbox of the same device
	transfer("c", bob, alice)
	post(alice, 3)
	transfer("c", alice, bob)
	post(bob, 4)
	for range 2 {
		expect("a add c 1", "a add c 3", "a put o 0", "b add c 2", "b add c 4")
		s.restoreElsewhere()
	}
	s.expect(s.put("o", bob, nil, unlimited), nil)
	s.expect(s.a.Expire(s.Context(), epoch.Add(2*time.Hour)), nil)
	expect("a add c 3", "b add c 4", "b put o 0")
}

// A failing store makes some changes, and then no more.
type failing struct {
	gateway.Store
	left atomic.Int32
}

func (f *failing) unless(change func() error) error {
	if f.left.Add(-1) < 0 {
		return gateway.ErrUnavailable
	}
	return change()
}

func (f *failing) Put(ctx context.Context, o gateway.Object, body io.Reader, options gateway.PutOptions) (created bool, err error) {
	err = f.unless(func() (err error) {
		created, err = f.Store.Put(ctx, o, body, options)
		return err
	})
	return created, err
}

func (f *failing) Delete(ctx context.Context, name string, owner gateway.Owner) error {
	return f.unless(func() error { return f.Store.Delete(ctx, name, owner) })
}

func (f *failing) Transfer(ctx context.Context, name string, from, to gateway.Owner) error {
	return f.unless(func() error { return f.Store.Transfer(ctx, name, from, to) })
}

// Each run makes one change and fails, until none is left to make.
func interruptedTransferKeepsHeaders(s *suite) {
	header := []byte("\x62tn\x03, as a series' header begins")
	id, _ := abe.IdentifyHeader(header)
	s.add(alice, gateway.Entry{Cursor: 1, ID: id.String(), Data: header, Added: epoch, Expires: epoch.Add(time.Hour)})
	s.add(alice, gateway.Entry{Cursor: 1, ID: id.String() + ".0", Added: epoch, Expires: epoch.Add(2 * time.Hour)})
	s.expect(s.a.Expire(s.Context(), epoch.Add(time.Hour)), nil) // now only a copy has the header

	var copies []gateway.Object
	for err, runs := gateway.ErrUnavailable, 0; err != nil; runs++ {
		if !errors.Is(err, gateway.ErrUnavailable) || runs > 3 {
			s.Fatalf("after %d runs: %v", runs, err)
		}
		store := &failing{Store: s.a}
		store.left.Store(1)
		_, err = (&gateway.Objects{Store: store}).Transfer(s.Context(), []gateway.Handover{{From: alice, To: bob}})

		collection, _ := s.get("c")
		copies = nil
		for o, err := range s.b.List(s.Context(), "./") {
			s.expect(err, nil)
			s.expectBody(o.Name, header)
			copies = append(copies, o)
		}
		if !slices.ContainsFunc(copies, func(o gateway.Object) bool {
			return o.Owner == collection.Owner && o.Expires.After(epoch.Add(time.Hour))
		}) {
			s.Fatalf("after run %d the collection's owner has no header: %+v", runs, copies)
		}
	}
	if len(copies) != 1 || copies[0].Owner != bob {
		s.Errorf("the copies are %+v", copies)
	}
}
