package main

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// A lineWriter is a "post --lines --confirm" that is running.
type lineWriter struct {
	*exec.Cmd
	input     io.WriteCloser
	confirmed *bufio.Scanner
	stderr    strings.Builder
}

func (s *crashSite) startWriter(args ...string) *lineWriter {
	w := &lineWriter{Cmd: s.initiator("post", "readings", append(args, "--lines", "--confirm")...)}
	w.Stderr, w.input, w.confirmed = &w.stderr, must.Get(w.StdinPipe()), bufio.NewScanner(must.Get(w.StdoutPipe()))
	s.check(w.Start())
	return w
}

func newWriterSite(t *testing.T) *crashSite {
	t.Helper()
	s := newCrashSite(t, "--key gateway.key --trust sensor.cred", "--key sensor.key --trust gateway.cred --max-backoff 200ms")
	s.run("keygen", "gateway")
	s.run("keygen", "sensor")
	s.startResponder()
	return s
}

func TestOutboxSurvivesKillsOfEitherSide(t *testing.T) {
	s, rounds := newWriterSite(t), tier.Pick(3, 12)
	if tier.All() {
		rounds = 200
	}
	s.run("abe", "setup", "--structure", must.Get(filepath.Abs("../../examples/structure.json")), "--dir", "authority")
	s.run("abe", "issue", "--dir", "authority", "--name", "medic", "--attributes", "Role::Medic", "--out", "medic.abekey")

	const perRound = 1_000_000 // a reading is its round times this, and its line's number
	var accepted []int
	for round := range rounds {
		w := s.startWriter("--outbox", "outbox", "--seal", "Role::Medic", "--public", "authority/public.key")
		go func() {
			for line := 1; ; line++ {
				if _, err := fmt.Fprintln(w.input, round*perRound+line); err != nil {
					return
				}
				time.Sleep(100 * time.Microsecond)
			}
		}()
		// The gateway dies in the middle of one round, is away for the next, and is back for the third.
		if round%3 == 2 {
			s.startResponder()
		}
		killAt, delay := 2+s.random.IntN(150), time.Duration(s.random.IntN(3000))*time.Microsecond
		line := 0
		for w.confirmed.Scan() {
			line++
			accepted = append(accepted, round*perRound+line)
			if line == killAt/2 && round%3 == 0 {
				s.kill(s.responder)
			}
			if line == killAt {
				time.AfterFunc(delay, func() { _ = w.Process.Kill() })
			}
		}
		if err := w.Wait(); line < killAt {
			t.Fatalf("the writer ended by itself: %v\n%s", err, &w.stderr)
		}
	}

	s.kill(s.responder)
	s.startResponder()
	if out, err := s.initiator("post", "readings", "--outbox", "outbox", "--drain").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	var arrived []int
	for line := range strings.FieldsSeq(string(must.Get(s.initiator("get", "readings", "--open", "medic.abekey").Output()))) {
		n := must.Get(strconv.Atoi(line))
		if len(arrived) > 0 && n <= arrived[len(arrived)-1] {
			t.Fatalf("reading %d came after %d", n, arrived[len(arrived)-1])
		}
		arrived = append(arrived, n)
	}
	for _, n := range accepted {
		if _, found := slices.BinarySearch(arrived, n); !found {
			t.Fatalf("reading %d was accepted, and is lost", n)
		}
	}
	t.Logf("%d writers killed, %d readings accepted, %d arrived", rounds, len(accepted), len(arrived))
}

func TestWriterThatIsToldToStopFirstSavesItsPipe(t *testing.T) {
	s := newWriterSite(t)
	s.kill(s.responder)
	w := s.startWriter("--outbox", "outbox")
	must.Get(io.WriteString(w.input, "1\n"))
	w.confirmed.Scan()
	if err := w.Process.Signal(syscall.SIGTERM); err != nil {
		s.kill(w.Cmd)
		t.Skipf("this system sends no such signal: %v", err)
	}
	must.Get(io.WriteString(w.input, "2\n3\n"))
	s.check(w.input.Close())
	if err := w.Wait(); err != nil || !strings.Contains(w.stderr.String(), "lines accepted by the outbox: 3,") {
		t.Errorf("%v\n%s", err, &w.stderr)
	}
}
