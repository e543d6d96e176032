package feed_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/sig"
)

func TestOneLoopOpensManyDevicesAndPassesOverTheRest(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b, pilot := w.device("w/a", "Role::Medic"), w.device("w/b", "Role::Medic"), w.device("w/p", "Role::Pilot")
		a("a1")
		pilot("p1 p2")
		b("b1")
		w.post("w/plain", "1", []byte("plain text that is long enough for a reading"))
		w.post("w/plain", "2", []byte("\x62tn\x03 a header that is damaged"))
		a("a2")
		object := must.Get(abe.SealBytes([]byte("state"), abe.Address{Policy: policy.MustParse("Role::Medic")}, w.public()))
		must.Succeed(w, must.Get(w.client.Put(w.Context(), "/objects/w/state", bytes.NewReader(object))).Err())

		first := w.expect(w.reader(), "a1 b1 a2 state")[0]
		if first.Name != "w/a" || !first.Time.Equal(time.Now()) || first.Writer == (gateway.Owner{}) || first.Sealed || !first.Seal.PostQuantum {
			w.Errorf("read %+v", first)
		}
		if len(w.warnings) != 3 || w.fetches.Load() != 0 {
			w.Errorf("it fetched %d headers, and warned of %q", w.fetches.Load(), w.warnings)
		}

		for _, n := range []string{"3", "4"} { // the next run starts in the middle of both series
			a("a" + n)
			b("b" + n)
		}
		if w.expect(w.reader(), "a3 b3 a4 b4"); w.fetches.Load() != 2 {
			w.Errorf("it fetched %d headers", w.fetches.Load())
		}
		w.issue("Role::Pilot")
		w.expect(w.reader(), "p1 p2")
		w.expect(w.reader(), "")
	})
}

func TestTheReadingAtWhichALoopBreaksComesAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.device("w/a", "Role::Medic")("1 2 3")
		for reading := range w.reader().Follow(w.Context()) {
			if string(reading.Data) == "2" {
				break
			}
		}
		w.expect(w.reader(), "2 3")
	})
}

type sinkFunc func([]feed.Reading) (int, error)

func (f sinkFunc) Deliver(_ context.Context, readings []feed.Reading) (int, error) {
	return f(readings)
}

func TestCursorMovesOnlyPastWhatTheSinkHasTaken(t *testing.T) {
	inWorld(t, func(w *world) {
		w.device("w/a", "Role::Medic")("1 2 3 4")
		var offers []string
		back, refusal := time.Now().Add(10*time.Second), errors.New("refused")
		err := w.reader().FollowTo(w.Context(), sinkFunc(func(readings []feed.Reading) (int, error) {
			offers = append(offers, wordsOf(readings))
			switch {
			case len(offers) == 1:
				return 1, coap.TryLater(io.EOF)
			case time.Now().Before(back):
				return 0, coap.TryLater(io.EOF)
			}
			return 1, refusal
		}))
		if !errors.Is(err, refusal) || !slices.Equal(slices.Compact(offers), []string{"1 2 3 4", "2 3 4"}) {
			w.Errorf("got %v after %q", err, offers)
		}
		for _, claim := range []int{0, 3} {
			must.Fail(w, w.reader().ReadTo(w.Context(), sinkFunc(func([]feed.Reading) (int, error) { return claim, nil })), "says that it took")
		}
		if stop, _ := errors.AsType[*feed.DeliveryError](err); stop.Cursor != w.expect(w.reader(), "3 4")[0].Cursor {
			w.Errorf("it stopped at cursor %d", stop.Cursor)
		}
	})
}

func TestARejectedReadingHoldsUpNoOther(t *testing.T) {
	inWorld(t, func(w *world) {
		w.device("w/a", "Role::Medic")("1 bad 3")
		all := w.read(&feed.Reader{Client: w.client, Name: "w/", Keys: feed.Keys(w.keys...)})
		err := w.reader().ReadTo(w.Context(), sinkFunc(func([]feed.Reading) (int, error) { return 0, feed.ErrRejected }))
		if !errors.Is(err, feed.ErrRejected) {
			w.Errorf("with a sink that rejects everything: %v", err)
		}

		var got []feed.Reading
		must.Succeed(w, w.reader().ReadTo(w.Context(), sinkFunc(func(readings []feed.Reading) (int, error) {
			for i, r := range readings {
				if string(r.Data) == "bad" {
					return i, feed.ErrRejected
				}
				got = append(got, feed.Reading{})
				must.Succeed(w, got[len(got)-1].UnmarshalJSON(must.Get(r.MarshalJSON())))
			}
			return len(readings), nil
		})))
		if wordsOf(got) != "1  3" || !got[1].Rejected || got[1].Cursor != all[1].Cursor || got[1].ID == all[1].ID {
			w.Errorf("the sink took %+v", got)
		}
		w.expect(w.reader(), "")
	})
}

func TestKeysAreAskedForWhenAReadingIsNewer(t *testing.T) {
	inWorld(t, func(w *world) {
		w.device("w/a", "Role::Medic")("1")
		must.Succeed(w, w.master.(abe.Rotator).Rotate())
		w.device("w/a", "Role::Medic")("2 3")
		r, asked := w.reader(), 0
		r.Keys = func(_ context.Context, behind bool) ([]abe.UserKey, error) {
			if behind {
				if asked++; asked == 2 { // at first the authority is away
					w.issue("Role::Medic")
				}
			}
			return w.keys, nil
		}
		if w.expect(r, "1"); asked != 1 {
			w.Errorf("it asked %d times for one page", asked)
		}
		w.device("w/a", "Role::Medic")("4")
		w.expect(r, "2 3 4")
	})
}

// Each run of sealed objects takes one of the backlog's 1024 places.
func TestNothingOfALaterEpochIsForgotten(t *testing.T) {
	inWorld(t, func(w *world) {
		w.device("w/a", "Role::Medic")("before")
		must.Succeed(w, w.master.(abe.Rotator).Rotate())
		object := must.Get(abe.SealBytes([]byte("x"), abe.Address{Policy: policy.MustParse("Role::Medic")}, w.public()))
		w.post("w/a", "first", object)
		r := w.reader()
		w.expect(r, "before")

		// The file is given the spans of a long wait, to spare the test a thousand openings.
		text := strings.TrimSpace(string(must.Get(os.ReadFile(w.file))))
		must.Succeed(w, os.WriteFile(w.file, []byte(text+strings.Repeat(" 99999-99999", 1023)), 0o600))
		w.device("w/a", "Role::Medic")("y")
		w.expect(w.reader(), "")
		w.issue("Role::Medic")
		w.expect(w.reader(), "x y")
	})
}

func TestIDOutlastsARestoreAndWhatWaitedIsNotLost(t *testing.T) {
	inWorld(t, func(w *world) {
		w.device("w/p", "Role::Pilot")("p")
		w.device("w/a", "Role::Medic")("same same")
		before := w.expect(w.reader(), "same same")
		var backup bytes.Buffer
		must.Get(gateway.Backup(w.Context(), &backup, w.objects.Load().Store))
		must.Get(gateway.Restore(w.Context(), w.newStore(), &backup))

		restored, sealed := w.read(w.reader()), w.read(&feed.Reader{Client: w.client, Name: "w/a"})[1:]
		for i, r := range before {
			if r.ID != restored[i].ID || r.ID != sealed[i].ID || r.ID == before[1-i].ID {
				w.Errorf("the ids of reading %d are %s, %s and %s", i, r.ID, restored[i].ID, sealed[i].ID)
			}
		}
		w.issue("Role::Pilot")
		w.expect(w.reader(), "p")
	})
}

func TestAnEntryThatIsPostedAgainAfterADeleteIsNoRepeat(t *testing.T) {
	inWorld(t, func(w *world) {
		r := &feed.Reader{Client: w.client, Name: "w/"}
		w.post("w/door", "1", []byte("open"))
		first := w.expect(r, "open")[0]
		must.Get(w.client.Delete(w.Context(), "/objects/w/door"))
		time.Sleep(time.Second)
		w.post("w/door", "1", []byte("open"))
		if w.expect(r, "open")[0].ID == first.ID {
			w.Error("a backend would drop the second")
		}
	})
}

func TestWithoutKeysAHeaderComesAheadOfItsReadings(t *testing.T) {
	inWorld(t, func(w *world) {
		post, r := w.device("w/a", "Role::Medic"), &feed.Reader{Client: w.client, Name: "w/"}
		post("1")
		first := w.read(r)
		post("2 3")
		second := w.read(r)
		if len(first) != 2 || len(second) != 3 || first[0].ID != second[0].ID || !second[0].Sealed || !second[1].Sealed {
			w.Errorf("read %+v and then %+v", first, second)
		}
	})
}

func TestSignatureIsCheckedForEachName(t *testing.T) {
	inWorld(t, func(w *world) {
		vendor := must.Get(must.Get(edhoc.ParseProfile("pq-sig")).GenerateKey(edhoc.Initiator, "vendor", nil)).Private().Signing
		signed := func(name string, version uint64) []byte {
			src, _, err := abe.Sign(strings.NewReader(fmt.Sprint("v", version)), vendor, abe.Binding{Name: name, Time: time.Now(), Version: version})
			return must.Get(io.ReadAll(must.Get(src, err)))
		}
		w.post("w/a", "1", signed("/objects/w/a/", 5))
		w.post("w/a", "older", signed("/objects/w/a/", 4))
		w.post("w/b", "of another name", signed("/objects/w/a/", 6))
		w.post("w/b", "2", signed("/objects/w/b/", 2))
		w.device("w/c", "Role::Medic")("unsigned")
		r := w.reader()
		r.Origin = abe.Origin{Signers: []sig.PublicKey{vendor.Public()}, AnyName: true}
		w.expect(r, "v5 v2")
	})
}
