package session

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/coap/internal/coaptest"
	"github.com/tarn/tarn/coap/internal/messaging"
	"github.com/tarn/tarn/coap/internal/quota"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/internal/test/must"
)

// A mapStore is a Store whose Save takes as long as delay.
type mapStore struct {
	mu      sync.Mutex
	records map[string][]byte
	saves   int
	delay   time.Duration
	failure error // of Save
}

func (s *mapStore) Load(each func(string, []byte)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, record := range s.records {
		each(name, record)
	}
	return nil
}

func (s *mapStore) Save(records map[string][]byte) error {
	time.Sleep(s.delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saves++
	if s.failure != nil {
		return s.failure
	}
	maps.Copy(s.records, records)
	maps.DeleteFunc(s.records, func(_ string, record []byte) bool { return record == nil })
	return nil
}

func newManager(t *testing.T, e *edhoc.Endpoint, store Store) *Manager {
	t.Helper()
	return must.Get(NewManager(t.Context(), Config{EDHOC: e, Store: store, Lifetime: time.Hour, Log: slog.New(slog.DiscardHandler)}))
}

func all(*Session) bool { return true }

func TestDiscardErasesAFinishedHandshake(t *testing.T) {
	h, _ := coaptest.NewPair("classic").Handshake([]byte{1})
	Discard(h)
	if _, err := must.Get(h.Session()).OSCORE(); err == nil {
		t.Error("its keys can still be exported")
	}
}

func TestRestoredSessionHasItsSecretAndNoKeys(t *testing.T) {
	p, store := coaptest.NewPair("classic"), &mapStore{records: map[string][]byte{}}
	h, _ := p.Handshake([]byte{1})
	m := newManager(t, p.Sensor, store)
	s := must.Get(m.Establish(h, "coap://gateway"))
	if must.Do(m.Flush()); len(store.records) != 0 {
		t.Error("the session was stored before it was confirmed")
	}
	s.Keep()
	must.Do(m.Close())

	m = newManager(t, p.Sensor, store)
	restored := m.Restore(all)
	if len(restored) != 1 || restored[0].Keys() != nil || !restored[0].Resumed || restored[0].Peer.ID != s.Peer.ID {
		t.Fatalf("restored %+v", restored)
	}
	must.Get(restored[0].Master().Begin())
	restored[0].End()
	if _, err := restored[0].Master().Begin(); errors.Join(m.Close()) != nil || err == nil || len(store.records) != 0 {
		t.Errorf("after End: %v, and %d records", err, len(store.records))
	}
}

func TestEndWritesOnlyWhileThereIsARecord(t *testing.T) {
	p, store := coaptest.NewPair("classic"), &mapStore{records: map[string][]byte{}}
	m := newManager(t, p.Sensor, store)
	writesOf := func(change func()) int {
		before := store.saves
		change()
		must.Do(m.Flush())
		return store.saves - before
	}
	establish := func() *Session {
		h, _ := p.Handshake([]byte{1})
		return must.Get(m.Establish(h, "coap://gateway"))
	}
	unconfirmed, kept := establish(), establish()
	got := []int{writesOf(unconfirmed.End), writesOf(unconfirmed.Keep), writesOf(kept.Keep), writesOf(kept.End), writesOf(kept.End)}
	if want := []int{0, 0, 1, 1, 0}; !slices.Equal(got, want) || len(store.records) != 0 {
		t.Errorf("the writes were %v in place of %v, and %d records are left", got, want, len(store.records))
	}
}

func TestOnlyDamagedRecordsAreDeleted(t *testing.T) {
	damaged := golden(2)
	damaged[40] ^= 1
	store := &mapStore{records: map[string][]byte{"damaged": damaged, "later": laterVersion(), "released": golden(1)}}
	m := newManager(t, coaptest.NewPair("classic").Sensor, store)
	if restored := m.Restore(all); len(restored) != 1 || restored[0].Keys() != nil {
		t.Errorf("restored %+v", restored)
	}
	must.Do(m.Close())
	if got := slices.Sorted(maps.Keys(store.records)); !slices.Equal(got, []string{"later", "released"}) {
		t.Errorf("the store has %q", got)
	}
}

func TestKeysLastUntilTheyChange(t *testing.T) {
	p := coaptest.NewPair("classic")
	h, _ := p.Handshake([]byte{1})
	s := must.Get(newManager(t, p.Sensor, nil).Establish(h, ""))
	first, second := s.Keys(), must.Get(s.Master().Begin())
	whileFirst := s.While(first)
	if whileFirst.Err() != nil {
		t.Error("the first keys have ended already")
	}
	s.ChangeKeys(second)
	whileSecond := s.While(second)
	if whileFirst.Err() == nil || s.While(first).Err() == nil || whileSecond.Err() != nil {
		t.Error("the wrong keys have ended")
	}
	if s.End(); whileSecond.Err() == nil {
		t.Error("the keys outlast the session")
	}
}

// The slower the disk, the longer it rests, but never for more than a second.
func TestBusyJournalMakesFewWrites(t *testing.T) {
	for delay, most := range map[time.Duration]int{10 * time.Millisecond: 12, 50 * time.Millisecond: 4, 400 * time.Millisecond: 2} {
		synctest.Test(t, func(t *testing.T) {
			store := &mapStore{records: map[string][]byte{}, delay: delay}
			j := newJournal(store, slog.New(slog.DiscardHandler))
			for n := range 1000 {
				j.put(fmt.Sprint(n), []byte{1})
				time.Sleep(time.Millisecond)
			}
			time.Sleep(time.Second)
			synctest.Wait()
			if len(store.records) != 1000 || store.saves > most {
				t.Errorf("at %v a write, %d records were stored in %d", delay, len(store.records), store.saves)
			}
			must.Do(j.close())
		})
	}
}

// On one core no change arrives during a write, however many follow it.
func TestJournalRestsAfterAWriteThatNothingOverlapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &mapStore{records: map[string][]byte{}}
		j := newJournal(store, slog.New(slog.DiscardHandler))
		for n := range 1000 {
			j.put(fmt.Sprint(n), []byte{1})
			synctest.Wait()
			if n == 0 && len(store.records) != 1 {
				t.Error("the first record had to wait")
			}
			time.Sleep(time.Millisecond)
		}
		time.Sleep(shortestRest)
		synctest.Wait()
		if len(store.records) != 1000 || store.saves > 11 {
			t.Errorf("%d records were stored in %d writes", len(store.records), store.saves)
		}
		must.Do(j.close())
	})
}

func TestNamesAreUniqueAndSortByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var names []string
		for pause := time.Millisecond; pause < 100*365*24*time.Hour; pause *= 2 {
			a, b := newName(), newName()
			if a == b {
				t.Fatalf("two records of one moment are both named %s", a)
			}
			names = append(names, a)
			time.Sleep(pause)
		}
		if !slices.IsSorted(names) {
			t.Errorf("the names are out of order: %v", names)
		}
	})
}

// It was made while the clock was wrong, and would last until that time had come.
func TestStoredSessionFromTheFutureHasExpired(t *testing.T) {
	p, store := coaptest.NewPair("classic"), &mapStore{records: map[string][]byte{}}
	h, _ := p.Handshake([]byte{1})
	m := newManager(t, p.Sensor, store)
	s := must.Get(m.Establish(h, "coap://gateway"))
	s.unsaved.established = s.Established.AddDate(10, 0, 0)
	s.Keep()
	must.Do(m.Close())

	m = newManager(t, p.Sensor, store)
	if why, ok := m.Check(m.Restore(all)[0]); ok || why != EndedByAge {
		t.Errorf("got %q, %v", why, ok)
	}
	must.Do(m.Close())
}

func TestSecretIsErasedWhereItIsNotNeeded(t *testing.T) {
	p, store := coaptest.NewPair("classic"), &mapStore{records: map[string][]byte{}}
	h, _ := p.Handshake([]byte{1})
	m := newManager(t, p.Sensor, store)
	s := must.Get(m.Establish(h, "coap://gateway"))
	secret := s.unsaved.keys.MasterSecret
	s.Keep()
	if !bytes.Equal(secret, make([]byte, len(secret))) {
		t.Error("the record still has the secret")
	}
	must.Do(m.Close())

	var unwanted *Session
	newManager(t, p.Sensor, store).Restore(func(s *Session) bool {
		unwanted = s
		return false
	})
	if _, err := unwanted.Master().Begin(); err == nil {
		t.Error("a session that was passed over still has the secret")
	}
}

func TestRecordIsForOneManagerInItsOwnRole(t *testing.T) {
	p, store := coaptest.NewPair("classic"), &mapStore{records: map[string][]byte{}}
	h, _ := p.Handshake([]byte{1})
	holder := newManager(t, p.Sensor, store)
	must.Get(holder.Establish(h, "coap://gateway")).Keep()
	must.Do(holder.Flush())
	m := newManager(t, p.Sensor, store)
	if len(m.Restore(all)) != 0 {
		t.Error("a session that is in use was restored")
	}
	must.Do(holder.Close())

	table := NewTable(m, quota.Caps{}, quota.Caps{}, nil)
	table.Restore()
	if table.Len() != 0 {
		t.Error("a server took a client's session")
	}
}

func TestEndedSessionFailsItsCheck(t *testing.T) {
	p := coaptest.NewPair("classic")
	table := NewTable(newManager(t, p.Gateway, nil), quota.Caps{}, quota.Caps{}, func(*Inbound, EndReason) {})
	_, h := p.Handshake(table.TakeID(nil))
	s := must.Get(table.Establish(h, messaging.Remote{}, false))
	if !table.Check(s) || !table.End(s, EndedByRequest) || table.Check(s) {
		t.Error("the check does not follow the session")
	}
}

func TestFailedWriteIsRepeatedUnderWhatIsNewer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &mapStore{records: map[string][]byte{}, delay: time.Second, failure: errors.New("disk full")}
		j := newJournal(store, slog.New(slog.DiscardHandler))
		j.pending = map[string][]byte{"kept": {1}}
		j.put("ended", []byte{2})
		synctest.Wait()
		j.put("ended", nil)
		time.Sleep(time.Minute)
		store.mu.Lock()
		store.failure = nil
		store.mu.Unlock()
		must.Do(j.close())
		j.put("late", []byte{3})
		time.Sleep(time.Minute)
		if got := slices.Sorted(maps.Keys(store.records)); !slices.Equal(got, []string{"kept"}) {
			t.Errorf("the store has %q", got)
		}
	})
}
