package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// patience bounds every wait in a script. Only a failing test uses it up.
const patience = time.Minute

// A server is a responder that a script started.
type server struct {
	process *os.Process
	exited  chan struct{}
	err     error // set before exited is closed
}

type serversKey struct{}

func servers(ts *testscript.TestScript) map[string]*server {
	return ts.Value(serversKey{}).(map[string]*server)
}

var listening = regexp.MustCompile(`listening on (coap[a-z+]*://(\S+))\n`)

// serve NAME ARG... starts "tarn responder ARG..." and waits until it listens,
// on a free port unless an argument says otherwise. It sets $NAME to the
// responder's URL and $NAME_ADDR to its HOST:PORT, and keeps its standard
// error in NAME.log. The responder ends with the script.
func scriptServe(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) >= 1, "serve NAME ARG...")
	if !slices.Contains(args, "--listen") {
		args = append(args, "--listen", "127.0.0.1:0")
	}
	scriptLaunch(ts, false, slices.Insert(args, 1, "tarn", "responder"))
}

// launch NAME PROGRAM ARG... is serve for any program that prints the same line.
func scriptLaunch(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) >= 2, "launch NAME PROGRAM ARG...")
	name := args[0]
	log, err := os.Create(ts.MkAbs(name + ".log"))
	ts.Check(err)
	defer log.Close()

	cmd := scriptProcess(ts, args[1], args[2:]...)
	cmd.Stderr = log
	ts.Check(cmd.Start())
	s := &server{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		s.err = cmd.Wait()
		close(s.exited)
	}()
	servers(ts)[name] = s
	ts.Defer(func() {
		_ = s.process.Kill() // it may have exited already
		<-s.exited
		ts.Logf("[%s.log]\n%s", name, readOrEmpty(log.Name()))
	})

	match := awaitMatch(ts, listening, log.Name(), s.exited)
	ts.Setenv(name, match[1])
	ts.Setenv(name+"_ADDR", match[2])
}

// signal NAME HUP|INT|TERM|KILL signals a responder. After any but HUP it
// waits for the exit, which must be clean unless the signal was KILL.
func scriptSignal(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) == 2 && servers(ts)[args[0]] != nil, "signal NAME HUP|INT|TERM|KILL")
	s := servers(ts)[args[0]]
	signal := map[string]syscall.Signal{
		"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL,
	}[args[1]]
	ts.Check(s.process.Signal(signal))
	if signal == syscall.SIGHUP {
		return
	}
	select {
	case <-s.exited:
	case <-time.After(patience):
		ts.Fatalf("%s is still running", args[0])
	}
	if signal != syscall.SIGKILL {
		ts.Check(s.err)
	}
}

// await PATTERN FILE waits until the file has a match.
func scriptAwait(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) == 2, "await PATTERN FILE")
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	awaitMatch(ts, pattern, ts.MkAbs(args[1]), nil)
}

func awaitMatch(ts *testscript.TestScript, pattern *regexp.Regexp, path string, writerExited <-chan struct{}) []string {
	timeout := time.After(patience)
	for {
		if match := pattern.FindStringSubmatch(readOrEmpty(path)); match != nil {
			return match
		}
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-writerExited:
		case <-timeout:
		}
		ts.Fatalf("no match for %q in %s:\n%s", pattern, path, readOrEmpty(path))
	}
}

func readOrEmpty(path string) string {
	data, _ := os.ReadFile(path) // a file that is not there yet has no match yet
	return string(data)
}

// scrape NAME PATH prints the status and the body of a page of a responder
// that was started with --metrics.
func scriptScrape(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) == 2, "scrape NAME PATH")
	base := awaitMatch(ts, regexp.MustCompile(`metrics at (http://\S+)/metrics\n`), ts.MkAbs(args[0]+".log"), nil)[1]
	resp, err := http.Get(base + args[1])
	ts.Check(err)
	defer resp.Body.Close()
	fmt.Fprintln(ts.Stdout(), resp.Status)
	_, err = io.Copy(ts.Stdout(), resp.Body)
	ts.Check(err)
}
