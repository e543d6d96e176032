package main

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn/tarn/internal/test/tier"
)

const (
	fleetSize = 500
	// fleetSample is how many of the devices run commands, unless TARN_LONG is "all".
	fleetSample = 10
	// fleetWorkers is how many of them do so at one time.
	fleetWorkers = 16
)

// TestThreeYears runs testdata/years.txtar. That starts with a list of devices in
// devices.csv, of which $ACTIVE run commands.
func TestThreeYears(t *testing.T) {
	tier.OnlyLong(t, "runs a fleet")
	var f scriptFleet
	list := "name\n"
	for i := range fleetSize {
		name := fmt.Sprintf("sensor-%03d", i)
		list += name + "\n"
		if tier.All() || i%(fleetSize/fleetSample) == 0 {
			f.active = append(f.active, name)
		}
	}
	params := scriptParams(t, "")
	params.Files = []string{filepath.Join("testdata", "years.txtar")}
	params.Cmds = maps.Clone(params.Cmds)
	params.Cmds["each"], params.Cmds["only"], params.Cmds["samelines"] = f.each, f.only, scriptSameLines
	setUp := params.Setup
	params.Setup = func(env *testscript.Env) error {
		env.Setenv("ACTIVE", fmt.Sprint(len(f.active)))
		if err := os.WriteFile(filepath.Join(env.WorkDir, "devices.csv"), []byte(list), 0o666); err != nil {
			return err
		}
		return setUp(env)
	}
	testscript.Run(t, params)
}

// A scriptFleet is the devices that a script runs commands for.
type scriptFleet struct{ active []string }

// each [-reading TEXT] PROGRAM ARG... runs a program for every active device, with the
// device's name in the place of {}. All must succeed, and their standard errors are joined.
// With -reading, the input is a line of the name and the text, which is also added to the file "taken".
func (f scriptFleet) each(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) >= 1, "each [-reading TEXT] PROGRAM ARG...")
	var text string
	if args[0] == "-reading" {
		text, args = args[1], args[2:]
	}
	taken := readOrEmpty(ts.MkAbs("taken"))
	remarks, errs := make([]bytes.Buffer, len(f.active)), make([]error, len(f.active))
	var running sync.WaitGroup
	slots := make(chan struct{}, fleetWorkers)
	for i, name := range f.active {
		cmd := scriptProcess(ts, args[0])
		for _, arg := range args[1:] {
			cmd.Args = append(cmd.Args, strings.ReplaceAll(arg, "{}", name))
		}
		cmd.Stderr = &remarks[i]
		if text != "" {
			reading := name + " " + text + "\n"
			cmd.Stdin, taken = strings.NewReader(reading), taken+reading
		}
		slots <- struct{}{}
		running.Go(func() {
			errs[i] = cmd.Run()
			<-slots
		})
	}
	running.Wait()
	for i, name := range f.active {
		if errs[i] != nil {
			ts.Fatalf("%s: %v\n%s", name, errs[i], &remarks[i])
		}
		fmt.Fprint(ts.Stderr(), &remarks[i])
	}
	ts.Check(os.WriteFile(ts.MkAbs("taken"), []byte(taken), 0o666))
}

// only NAME ... is each for one device.
func (scriptFleet) only(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, len(args) >= 2, "only NAME [-reading TEXT] PROGRAM ARG...")
	scriptFleet{args[:1]}.each(ts, neg, args[1:])
}

// samelines FILE FILE checks that two files have the same lines, as often, in any order.
func scriptSameLines(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) == 2, "samelines FILE FILE")
	got := slices.Sorted(strings.Lines(ts.ReadFile(args[0])))
	want := slices.Sorted(strings.Lines(ts.ReadFile(args[1])))
	if len(want) == 0 || !slices.Equal(got, want) {
		ts.Fatalf("the %d lines of %s are not the %d of %s", len(got), args[0], len(want), args[1])
	}
	ts.Logf("%d lines", len(got))
}

// scriptProcess prepares a program to run in a script's folder and on its clock.
func scriptProcess(ts *testscript.TestScript, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = ts.MkAbs(".")
	cmd.Env = append(os.Environ(), "GORACE="+ts.Getenv("GORACE"), clockVariable+"="+ts.Getenv(clockVariable))
	return cmd
}
