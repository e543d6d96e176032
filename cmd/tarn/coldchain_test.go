//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/nettest"
	"github.com/tarn/tarn/internal/test/tier"
)

// coldchainPage needs more programs than tarn, so TestManual leaves it to TestColdchain.
const coldchainPage = "docs/coldchain.md"

// TestColdchain runs examples/coldchain against mosquitto.
func TestColdchain(t *testing.T) {
	tier.OnlyLong(t, "builds three programs and waits out an outage")
	bin := t.TempDir()
	for name, debianPackage := range map[string]string{"mosquitto": "mosquitto", "mosquitto_sub": "mosquitto-clients"} {
		must.Succeed(t, os.Symlink(tier.Program(t, name, debianPackage), filepath.Join(bin, name)))
	}
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", bin, "../../examples/coldchain/...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Run("the commands of its page", func(t *testing.T) {
		newTerminal(t, t.TempDir(), bin).follow(onOwnPorts(t, fencedBlocks(readFromRoot(coldchainPage))))
	})
	t.Run("a fleet through an outage", func(t *testing.T) {
		trucks := 12
		if tier.All() {
			trucks = 200
		}
		newColdchain(t, bin).driveFleet(trucks)
	})
}

// A coldchain is a folder and two ports in which to run the example.
type coldchain struct {
	*crashSite
	bin                   string
	page                  []block
	depotPort, brokerPort string
}

func newColdchain(t *testing.T, bin string) *coldchain {
	t.Helper()
	c := &coldchain{crashSite: newCrashSite(t, "", ""), bin: bin, page: onOwnPorts(t, fencedBlocks(readFromRoot(coldchainPage)))}
	ports := regexp.MustCompile(`-depot \S+:(\d+) -broker \S+:(\d+)`).FindStringSubmatch(c.page[1].text)
	c.depotPort, c.brokerPort = ports[1], ports[2]
	return c
}

func (c *coldchain) logFile(name string) *os.File {
	f := must.Get(os.OpenFile(filepath.Join(c.dir, name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
	c.Cleanup(func() { f.Close() })
	return f
}

// program prepares one that logs to a file of the given name.
func (c *coldchain) program(log, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.Context(), filepath.Join(c.bin, name), args...)
	cmd.Dir, cmd.Stderr = c.dir, c.logFile(log+".log")
	return cmd
}

func (c *coldchain) start(cmd *exec.Cmd) *exec.Cmd {
	c.check(cmd.Start())
	c.Cleanup(func() { c.kill(cmd) })
	return cmd
}

// The fleet's timers are this much faster than the defaults.
const (
	speedUp         = 20
	fleetAckTimeout = 2 * time.Second / speedUp
	fleetInterval   = time.Minute / speedUp // between a truck's readings, on average
	fleetOutage     = 3 * time.Minute / speedUp
)

func (c *coldchain) driveFleet(size int) {
	setUp, startBroker := c.page[0].text, c.page[1].text
	startBroker, _, _ = strings.Cut(startBroker, "\ndepot ")
	names := make([]string, size)
	for i := range names {
		names[i] = fmt.Sprint("truck", i+1)
	}
	newTerminal(c.T, c.dir, c.bin).paste(strings.Replace(setUp, "truck1 truck2", strings.Join(names, " "), 1) + startBroker)

	address := "127.0.0.1:" + c.depotPort
	depot := c.start(c.program("depot", "depot", "-listen", address))
	c.relay = nettest.NewRelay(c.T, address) // so that a truck meets silence, and no closed port
	c.start(c.program("office", "office", "-depot", "coap+tcp://"+address, "-broker", "mqtt://127.0.0.1:"+c.brokerPort+"/coldchain",
		"-ack-timeout", fleetAckTimeout.String()))
	board := c.subscribe()

	driving, park := context.WithCancel(c.Context())
	var fleet sync.WaitGroup
	defer fleet.Wait()
	defer park()
	trucks := make([]*truck, size)
	for i, name := range names {
		trucks[i] = &truck{coldchain: c, name: name}
		if i%4 == 0 {
			trucks[i].killAt = 1 + c.random.IntN(3)
		}
		fleet.Go(func() { trucks[i].drive(driving) })
	}

	board.await("a reading from every truck", func() bool { return len(board.readings) == size })
	c.kill(depot)
	before := board.count()
	time.Sleep(fleetOutage)
	c.start(c.program("depot", "depot", "-listen", address))
	board.await("new readings", func() bool { return len(board.byID) > before+size })
	park()
	fleet.Wait()
	if c.Failed() {
		return
	}

	// A truck's last reading was accepted, so nothing that is in order can come after it.
	accepted, killed := 0, 0
	for _, t := range trucks {
		arrived := func(n int) func() bool {
			return func() bool { return slices.Contains(board.readings[t.name], n) }
		}
		board.await("the last reading of "+t.name, arrived(t.last))
		for _, n := range t.accepted {
			if !board.holds(arrived(n)) {
				c.Errorf("reading %d of %s was accepted, and is lost", n, t.name)
			}
		}
		accepted, killed = accepted+len(t.accepted), killed+t.runs-1
	}
	if killed < size/5 {
		c.Errorf("only %d trucks were killed", killed)
	}
	c.Logf("%d trucks, %d killed; %d readings accepted; %d arrived, %d of them before the outage", size, killed, accepted, board.count(), before)
}

// A truck runs the program of that name. Its readings are numbers that rise.
type truck struct {
	*coldchain
	name     string
	killAt   int // the reading of its first run at which to kill it, if any
	runs     int
	last     int // that it was given
	accepted []int
}

// drive feeds the truck until ctx ends, and returns once its outbox is empty.
func (t *truck) drive(ctx context.Context) {
	if t.killAt > 0 {
		_ = t.runOnce(ctx, t.killAt) // It is killed.
	}
	if err := t.runOnce(ctx, 0); err != nil {
		t.Errorf("%s: %v\n%s", t.name, err, readOrEmpty(filepath.Join(t.dir, t.name+".log")))
	}
}

func (t *truck) runOnce(ctx context.Context, killAt int) error {
	cmd := t.program(t.name, "truck", "-name", t.name, "-depot", "coap://"+t.relay.Addr().String(), "-ack-timeout", fleetAckTimeout.String())
	w := &lineWriter{Cmd: cmd, input: must.Get(cmd.StdinPipe()), confirmed: bufio.NewScanner(must.Get(cmd.StdoutPipe()))}
	if err := w.Start(); err != nil {
		return err
	}
	t.runs++
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(2*patience, func() { _ = w.Process.Kill() }) })
	defer stop()
	for line := 1; line == 1 || ctx.Err() == nil; line++ {
		t.last++
		if _, err := fmt.Fprintln(w.input, t.last); err != nil {
			break
		}
		if line == killAt { // about when it writes that reading
			time.AfterFunc(rand.N(3*time.Millisecond), func() { _ = w.Process.Kill() })
		}
		if !w.confirmed.Scan() {
			break
		}
		t.accepted = append(t.accepted, t.last)
		select {
		case <-time.After(rand.N(2 * fleetInterval)):
		case <-ctx.Done():
		}
	}
	_ = w.input.Close() // Wait has the error of a truck that has died.
	return w.Wait()
}

// A dashboard is the broker's subscriber. It drops repeats by their ID, as the manual says.
type dashboard struct {
	*coldchain
	mu       sync.Mutex
	byID     map[string]bool
	readings map[string][]int // by truck
}

func (c *coldchain) subscribe() *dashboard {
	d := &dashboard{coldchain: c, byID: map[string]bool{}, readings: map[string][]int{}}
	cmd := c.program("dashboard", "mosquitto_sub", "-h", "127.0.0.1", "-p", c.brokerPort, "-t", "coldchain/#", "-q", "1", "-c", "-i", "dashboard")
	messages, done := must.Get(cmd.StdoutPipe()), make(chan struct{})
	c.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		d.read(messages)
	}()
	c.start(cmd)
	return d
}

func (d *dashboard) read(messages io.Reader) {
	for lines := bufio.NewScanner(messages); lines.Scan(); {
		var r feed.Reading
		if err := r.UnmarshalJSON(lines.Bytes()); err != nil {
			d.Errorf("%q: %v", lines.Bytes(), err)
			return
		}
		_, number, _ := strings.Cut(string(r.Data), " ")
		d.add(r.ID, strings.Split(r.Name, "/")[1], must.Get(strconv.Atoi(number)))
	}
}

func (d *dashboard) add(id, truck string, n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID[id] {
		return
	}
	if earlier := d.readings[truck]; len(earlier) > 0 && n <= earlier[len(earlier)-1] {
		d.Errorf("reading %d of %s came after %d", n, truck, earlier[len(earlier)-1])
	}
	d.byID[id], d.readings[truck] = true, append(d.readings[truck], n)
}

// holds evaluates a condition on what has arrived.
func (d *dashboard) holds(condition func() bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return condition()
}

func (d *dashboard) await(what string, condition func() bool) {
	for deadline := time.Now().Add(2 * patience); !d.holds(condition); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, log := range must.Get(filepath.Glob(filepath.Join(d.dir, "*.log"))) {
				text := readOrEmpty(log)
				d.Logf("%s ends in: %s", filepath.Base(log), text[max(0, len(text)-400):])
			}
			d.Fatalf("still waiting for %s, with %d readings", what, d.count())
		}
	}
}

func (d *dashboard) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.byID)
}
