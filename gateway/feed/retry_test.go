package feed_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/test/must"
)

func TestWhatWaitedOutlastsARestoreAndANewKeyAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.device("w/p", "Role::Pilot")("p")
		w.expect(w.reader(), "")
		var backup bytes.Buffer
		must.Get(gateway.Backup(w.Context(), &backup, w.objects.Load().Store))
		time.Sleep(time.Hour)
		must.Get(gateway.Restore(w.Context(), w.newStore(), &backup))
		w.issue("Role::Pilot")
		w.expect(w.reader(), "p")
	})
}

func TestACopyUnderAnotherNameHidesNothingThatWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		pilot := w.device("w/p", "Role::Pilot")
		pilot("p1")
		w.post("w/other", "copy", w.read(&feed.Reader{Client: w.client, Name: "w/p"})[1].Data)
		pilot("p2")
		w.expect(w.reader(), "")
		w.keys = append(w.keys, w.keys[0]) // other keys, which open no more
		w.expect(w.reader(), "")
		w.issue("Role::Pilot")
		w.expect(w.reader(), "p1 p2")
	})
}

func TestAHeaderThatCannotBeFetchedHoldsUpNoOtherName(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.device("w/a", "Role::Medic"), w.device("w/b", "Role::Medic")
		a("a1")
		w.expect(w.reader(), "a1")
		a("a2")
		b("b1")
		w.refuseFetches.Store(true)
		w.expect(w.reader(), "b1")
	})
}

func TestNoNameStopsAReader(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.reader()
		for _, name := range []string{"w/\xff\x00\n", "w//a?b#c%2f", "w" + strings.Repeat("/x", 239), "w" + strings.Repeat("/", 510) + "x"} {
			post := w.device(name, "Role::Medic")
			post("1")
			w.expect(r, "1")
			post("2") // for which the next run fetches the header by name
			w.expect(r, "2")
		}
	})
}
