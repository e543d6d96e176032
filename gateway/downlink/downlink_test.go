package downlink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/internal/gatewaytest"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/store"
)

const truck = "trucks, cold/7; downlink"

// A depot has a backend, its device, and another trusted peer.
type depot struct {
	*testing.T
	*gatewaytest.Site
	backend *Backend
	device  *Device
}

func atDepot(t *testing.T, test func(*depot)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		objects := must.Get(store.OpenObjects(t.TempDir()))
		t.Cleanup(func() { objects.Close() })
		s := gatewaytest.New(t, objects, "backend", "device", "other")
		test(&depot{t, s,
			&Backend{Client: s.Client("backend"), Queue: truck, Device: s.Fingerprint("device")},
			&Device{Client: s.Client("device"), Queue: truck + "/", Backends: []cred.Fingerprint{s.Fingerprint("backend")}},
		})
	})
}

func (d *depot) send(ids ...string) {
	for _, id := range ids {
		must.Get(d.backend.Send(d.Context(), Command{ID: id, Data: []byte("do " + id)}))
	}
}

func (d *depot) wantTaken(want string) {
	d.Helper()
	var got []string
	n, err := d.device.Take(d.Context(), func(c Command) (Outcome, error) {
		got = append(got, string(c.Data))
		return Outcome{Failed: c.ID == "bad", Output: []byte("did " + c.ID)}, nil
	})
	if err != nil || n != len(got) || strings.Join(got, ", ") != want {
		d.Errorf("the device took %d: %q, %v; want %q", n, got, err, want)
	}
}

func (d *depot) wantCollected(want string) {
	d.Helper()
	var got []string
	err := d.backend.Collect(d.Context(), func(s Status) error {
		got = append(got, fmt.Sprintf("%s %t %t %s;", s.ID, !s.Acknowledged.IsZero(), s.Failed, s.Output))
		return nil
	})
	if err != nil || strings.Join(got, "") != want {
		d.Errorf("the backend collected %q, %v; want %q", got, err, want)
	}
}

func (d *depot) names() (names []string) {
	for o, err := range d.Store.List(d.Context(), "") {
		names = append(names, must.Get(o, err).Name)
	}
	return names
}

// asOther writes a name with the key of the other peer.
func (d *depot) asOther(name string) {
	must.Succeed(d.T, must.Get(d.Client("other").Put(d.Context(), gateway.TargetOf(name), strings.NewReader("forged"))).Err())
}

func TestCommandsAreTakenInOrderAcknowledgedAndTrimmed(t *testing.T) {
	atDepot(t, func(d *depot) {
		d.wantTaken("")
		d.send("z", "bad", "a", "z") // all in one millisecond
		d.wantCollected("z false false ;bad false false ;a false false ;")
		d.wantTaken("do z, do bad, do a")
		d.send("late", "cancelled")
		must.Succeed(d.T, d.backend.Cancel(d.Context(), "cancelled"))
		if err := d.backend.Cancel(d.Context(), "cancelled"); !errors.Is(err, ErrNotQueued) {
			d.Errorf("to cancel twice: %v", err)
		}
		must.Fail(d.T, d.backend.Collect(d.Context(), func(Status) error { return io.ErrClosedPipe }), "closed pipe")
		d.wantCollected("z true false did z;bad true true did bad;a true false did a;late false false ;")

		d.send("z") // which the device's old acknowledgement does not answer
		d.wantTaken("do late, do z")
		d.wantTaken("")
		d.wantCollected("late true false did late;z true false did z;")
		d.wantTaken("")
		if left := d.names(); len(left) > 0 {
			d.Errorf("the queue still has %q", left)
		}
	})
}

// A backwardStore is that of a gateway whose clock is set back before each write.
type backwardStore struct {
	gateway.Store
	behind time.Duration
}

func (s *backwardStore) Put(ctx context.Context, o gateway.Object, body io.Reader, options gateway.PutOptions) (bool, error) {
	s.behind += time.Minute
	o.Modified = o.Modified.Add(-s.behind)
	return s.Store.Put(ctx, o, body, options)
}

func TestCommandsKeepTheirOrderWhenTheClockIsSetBack(t *testing.T) {
	atDepot(t, func(d *depot) {
		d.Store = &backwardStore{Store: d.Store}
		d.send("unlock", "open", "close")
		d.wantTaken("do unlock, do open, do close")
	})
}

func TestCommandComesAgainUntilItIsAcknowledged(t *testing.T) {
	atDepot(t, func(d *depot) {
		d.send("1", "2")
		_, err := d.device.Take(d.Context(), func(Command) (Outcome, error) { return Outcome{}, io.ErrClosedPipe })
		must.Fail(d.T, err, "closed pipe")

		calls := 0 // An outage delays the acknowledgement, and repeats nothing.
		must.Get(d.device.Take(d.Context(), func(Command) (Outcome, error) {
			calls++
			d.SetReachable(false)
			time.AfterFunc(time.Hour, func() { d.SetReachable(true) })
			return Outcome{Output: make([]byte, MaxOutput+1)}, nil
		}))
		if all := must.Get(d.backend.Status(d.Context())); calls != 2 || len(all[1].Output) != MaxOutput {
			d.Errorf("%d calls, and %d bytes of output", calls, len(all[1].Output))
		}
	})
}

func TestAnotherPeerCanNeitherForgeNorBlock(t *testing.T) {
	atDepot(t, func(d *depot) {
		for _, name := range []string{"", "/commands", "/commands/open", "/commands/open.AAAA", "/commands/open.0.AAAA"} {
			d.asOther(truck + name)
		}
		d.wantTaken("")
		d.send("open")
		key := must.Get(d.backend.Status(d.Context()))[0].command.key
		d.asOther(truck + "/acks/" + key + ".done.AAAA")
		d.asOther(truck + "/acks/" + key + ".done")
		// Nor does either end take the other's part.
		must.Succeed(d.T, d.backend.queue().put(d.Context(), acksPrefix+key+".done", nil))
		must.Succeed(d.T, d.device.queue().put(d.Context(), commandsPrefix+"own.0", nil))
		d.wantCollected("open false false ;")
		d.wantTaken("do open")
		d.wantCollected("open true false did open;")

		links, _, err := d.device.queue().do(d.Context(), coap.GET, "/objects/?by=self", nil, maxListing)
		if err != nil || strings.Count(string(links), "<") != 2 {
			d.Errorf("the device's own listing: %s, %v", links, err)
		}
	})
}

func TestNameOfACancelledCommandIsOfNoUseToAnotherPeer(t *testing.T) {
	atDepot(t, func(d *depot) {
		d.send("1", "2")
		second := must.Get(d.backend.Status(d.Context()))[1].command.key
		must.Get(d.device.Take(d.Context(), func(c Command) (Outcome, error) {
			if c.ID != "1" {
				d.Fatalf("the device took %q", c.Data)
			}
			must.Succeed(d.T, d.backend.Cancel(d.Context(), "2"))
			d.asOther(truck + "/commands/" + second)
			return Outcome{}, nil
		}))
		d.wantTaken("")
	})
}

func TestCommandThatAListingMissesIsNotOvertaken(t *testing.T) {
	atDepot(t, func(d *depot) {
		d.send("1", "2")
		d.Intercept(func(r *coap.Request) *coap.Response {
			d.Intercept(d.ServeCoAP)
			for link := range strings.SplitSeq(string(must.Get(io.ReadAll(d.ServeCoAP(r).Body))), ",") {
				if strings.Contains(link, "/commands/2.") {
					return coap.Bytes(coap.Content, []byte(link))
				}
			}
			return nil
		})
		d.wantTaken("do 1, do 2")
	})
}

func TestFullQueueTakesNoMore(t *testing.T) {
	atDepot(t, func(d *depot) {
		link := "<" + gateway.TargetOf(truck) + "/commands/a.0.b>;time=1;seq=1;self,"
		d.Intercept(func(*coap.Request) *coap.Response {
			return coap.Bytes(coap.Content, []byte(strings.Repeat(link, MaxQueued)))
		})
		_, err := d.backend.Send(d.Context(), Command{ID: "more"})
		must.Fail(d.T, err, "the queue is full")
	})
}

func TestWhatCannotBeRightIsRefused(t *testing.T) {
	for _, id := range []string{"", "a.b", "a/b", "a\n", strings.Repeat("a", 33)} {
		_, err := new(Backend).Send(t.Context(), Command{ID: id})
		must.Fail(t, err, "a command's id")
	}
	_, err := new(Backend).Send(t.Context(), Command{ID: "a", Data: make([]byte, MaxData+1)})
	must.Fail(t, err, "over the limit")
	_, err = new(Backend).Status(t.Context())
	must.Fail(t, err, "its Device")
	_, err = new(Device).Take(t.Context(), nil)
	must.Fail(t, err, "its Backends")
}

func FuzzParseListing(f *testing.F) {
	f.Add("</q/commands/a.0.b>;sz=1;by=00;etag=01;time=1;seq=2;self,</q/acks/a.0.b.done.c>;time=1;seq=3;self")
	f.Fuzz(func(t *testing.T, links string) {
		l, _ := parseListing(links, "/q/", atBackend, nil)
		for _, o := range l.commands {
			must.Succeed(t, CheckID(o.id))
		}
		if len(l.acks) > 0 {
			t.Error("there is an acknowledgement without a device")
		}
	})
}
