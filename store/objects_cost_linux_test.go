package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/store/storetest"
)

// bytesWritten is what this process has passed to write calls.
func bytesWritten(t *testing.T) (n int64) {
	t.Helper()
	data, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skip(err)
	}
	_, rest, _ := strings.Cut(string(data), "wchar: ")
	must.Get(fmt.Sscan(rest, &n))
	return n
}

// A site is devices that post readings with a retention, each to a collection of its own.
type site struct {
	*Objects
	dir     string
	series  []string // of each device; without, IDs are random
	devices int
	next    []int
}

func (s *site) post(t *testing.T, device, count, size int) {
	t.Helper()
	entries, now := make([]gateway.Entry, count), time.Now()
	for i := range entries {
		e := gateway.Entry{Cursor: uint64(now.UnixMicro()), ID: gateway.NewID(), Data: make([]byte, size), Added: now, Expires: now.Add(720 * time.Hour)}
		if rand.Read(e.Data); s.series != nil {
			e.ID = s.series[device] + "." + strconv.Itoa(s.next[device])
		}
		entries[i] = e
		s.next[device]++
	}
	must.Get(s.Append(t.Context(), fmt.Sprint("site/sensor-", device), gateway.Owner{byte(device)}, entries, gateway.Quota{}))
}

// reopen empties the journal.
func (s *site) reopen(t *testing.T) {
	t.Helper()
	must.Succeed(t, s.Close())
	s.Objects = openObjects(t, s.dir)
}

// perPost returns the bytes written for a post of 8 bytes, with all the work that such posts
// leave for later, and none that was left before.
func (s *site) perPost(t *testing.T, posts int) int64 {
	t.Helper()
	s.reopen(t)
	const stride = 7919 // a prime, so that neighbours in the file do not post together
	before := bytesWritten(t)
	for i := range posts {
		s.post(t, i*stride%s.devices, 1, 8)
	}
	s.reopen(t)
	return (bytesWritten(t) - before) / int64(posts)
}

// TARN_READINGS sets the size. The times are logged, and not judged.
func TestCosts(t *testing.T) {
	readings, posts := 20_000, 250
	n, err := strconv.Atoi(os.Getenv("TARN_READINGS"))
	measuring := err == nil
	if measuring {
		readings, posts = n, 1000
	}
	if os.Getpagesize() != 4096 {
		t.Skip("the figures are for pages of 4 KiB")
	}
	for _, c := range []struct {
		name           string
		devices, batch int
		series         bool
		mostOnDisk     int64
	}{
		{"one series", 1, 1000, true, 150},
		{"100 series", 100, 50, true, 150},
		{"10,000 series", 10_000, 10, true, 150},
		{"100 with random IDs", 100, 50, false, 150},
		{"10,000 with random IDs", 10_000, 10, false, 170}, // The target of 150 is missed here.
	} {
		t.Run(c.name, func(t *testing.T) {
			if !measuring && c.name != "100 series" {
				t.Skip("TARN_READINGS is not set")
			}
			dir := t.TempDir()
			s := &site{Objects: openObjects(t, dir), dir: dir, devices: c.devices, next: make([]int, c.devices+2)}
			for i := 0; c.series && i < len(s.next); i++ {
				s.series = append(s.series, strings.ToLower(rand.Text()[:16]))
			}
			empty := must.Get(os.Stat(filepath.Join(dir, "objects.db"))).Size()
			for i := range readings / c.batch {
				s.post(t, i%c.devices, c.batch, 36)
			}
			size := must.Get(os.Stat(filepath.Join(dir, "objects.db"))).Size()
			t.Logf("a reading takes %d bytes of objects.db, and %d without its empty size", size/int64(readings), (size-empty)/int64(readings))
			if size-empty > c.mostOnDisk*int64(readings) {
				t.Errorf("that is more than %d", c.mostOnDisk)
			}
			if measuring {
				timeRestore(t, s.Objects)
			}

			written := []int64{s.perPost(t, posts)}
			for range 3 {
				s.post(t, c.devices, 1, gateway.MaxEntrySize)
			}
			written = append(written, s.perPost(t, posts))
			s.timeDelete(t)
			written = append(written, s.perPost(t, posts))
			t.Logf("a post writes %d bytes, %d beside large entries, and %d after the delete", written[0], written[1], written[2])
			if max(written[0], written[1], written[2]) >= 24_000 {
				t.Error("that is not under 24 KB")
			}
		})
	}
}

func timeRestore(t *testing.T, s *Objects) {
	t.Helper()
	file, start := must.Get(os.Create(filepath.Join(t.TempDir(), "backup"))), time.Now()
	defer file.Close()
	must.Get(gateway.Backup(t.Context(), file, s))
	must.Succeed(t, file.Sync())
	backup, to := time.Since(start), openObjects(t, t.TempDir())
	must.Get(file.Seek(0, 0))
	start = time.Now()
	must.Get(gateway.Restore(t.Context(), to, file))
	t.Logf("a backup takes %v, and its restore %.1f times that", backup, float64(time.Since(start))/float64(backup))
}

// timeDelete deletes half of the collections and expires the rest, while another peer posts.
func (s *site) timeDelete(t *testing.T) {
	t.Helper()
	var deleting sync.WaitGroup
	done, start := make(chan struct{}), time.Now()
	deleting.Go(func() {
		defer close(done)
		for device := 0; device < s.devices; device += 2 {
			must.Do(s.Delete(t.Context(), fmt.Sprint("site/sensor-", device), gateway.Owner{byte(device)}))
		}
		must.Do(s.Expire(t.Context(), start.Add(720*time.Hour-time.Millisecond)))
	})
	for longest := time.Duration(0); ; {
		select {
		case <-done:
			t.Logf("removing them takes %v; the slowest post meanwhile took %v", time.Since(start), longest)
			return
		case <-time.After(5 * time.Millisecond):
			began := time.Now()
			s.post(t, s.devices+1, 1, 8)
			longest = max(longest, time.Since(began))
		}
	}
}

func TestQuotaBoundsTheDisk(t *testing.T) {
	const quota, journalRoom = 256 << 10, 448 << 10
	for name, write := range map[string]func(*Objects, int) error{
		"empty entries": func(s *Objects, _ int) error {
			entries := make([]gateway.Entry, 50)
			for j := range entries {
				entries[j] = gateway.Entry{Cursor: 1, ID: (rand.Text() + rand.Text())[:gateway.MaxIDSize], Added: time.Now()}
			}
			_, err := s.Append(t.Context(), "c", gateway.Owner{}, entries, gateway.Quota{Bytes: quota})
			return err
		},
		"long names that are deleted": func(s *Objects, i int) error {
			name := strings.Repeat(rand.Text(), 19)
			_, err := s.Put(t.Context(), gateway.Object{Name: name}, bytes.NewReader(nil), gateway.PutOptions{Quota: gateway.Quota{Bytes: quota}})
			if err == nil && i%4 != 0 {
				err = s.Delete(t.Context(), name, gateway.Owner{})
			}
			return err
		},
	} {
		dir := t.TempDir()
		s := openObjects(t, dir)
		empty := must.Get(os.Stat(filepath.Join(dir, "objects.db"))).Size()
		var err error
		for i := 0; err == nil && i < 1000; i++ {
			err = write(s, i)
		}
		grown := must.Get(os.Stat(filepath.Join(dir, "objects.db"))).Size() - empty
		if t.Logf("%s: %d KiB", name, grown>>10); !errors.Is(err, gateway.ErrQuota) || grown > 2*quota+journalRoom {
			t.Errorf("%s: the file grew by %d bytes before %v", name, grown, err)
		}
	}
}

// TARN_SMALL_DISK names an empty file system of 2 to 16 MiB, such as a tmpfs.
func TestRealDiskThatFills(t *testing.T) {
	disk := os.Getenv("TARN_SMALL_DISK")
	if disk == "" {
		t.Skip("TARN_SMALL_DISK is not set")
	}
	dir := filepath.Join(disk, "state")
	storetest.RunFull(t, true, func(t *testing.T) gateway.Store {
		t.Helper()
		t.Cleanup(func() { must.Succeed(t, os.RemoveAll(dir)) })
		return openObjects(t, dir)
	})

	// Another program takes every last block, and each that comes free.
	t.Cleanup(func() { must.Succeed(t, os.RemoveAll(dir)) })
	s := &site{Objects: openObjects(t, dir), dir: dir, devices: 100, next: make([]int, 256)}
	for i := range 300 {
		s.post(t, i%100, 30, 36)
	}
	hog := must.Get(os.Create(filepath.Join(dir, "hog")))
	defer hog.Close()
	for err := error(nil); err == nil; {
		_, err = hog.Write(make([]byte, 4096))
	}
	s.reopen(t)
	must.Succeed(t, s.Expire(t.Context(), time.Now().Add(721*time.Hour)))
	s.post(t, 0, 1000, 36)
}
