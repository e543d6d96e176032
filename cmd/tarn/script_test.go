package main

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn/tarn/internal/test/tier"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"tarn": mainOnScriptClock})
}

// TestScripts runs testdata/script/*.txtar. Besides testscript's own commands
// a script has those of scriptCommands, and $ROOT, the root of the repository.
func TestScripts(t *testing.T) {
	testscript.Run(t, scriptParams(t, filepath.Join("testdata", "script")))
}

func scriptParams(t *testing.T, dir string) testscript.Params {
	t.Helper()
	root, err := filepath.Abs(filepath.Join("..", ".."))
	if err != nil {
		t.Fatal(err)
	}
	return testscript.Params{
		Dir:                 dir,
		Cmds:                scriptCommands,
		Condition:           scriptCondition,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("ROOT", root)
			env.Setenv(clockVariable, filepath.Join(env.WorkDir, ".clock"))
			env.Values[linkKey{}] = &wireLink{tb: env.T().(testing.TB)}
			env.Values[serversKey{}] = map[string]*server{}
			env.Setenv("GORACE", "atexit_sleep_ms=0") // or each command lingers for a second
			return nil
		},
	}
}

// scriptCondition adds [long] and [peers-required], as package tier has them.
func scriptCondition(name string) (bool, error) {
	switch name {
	case "long":
		return tier.Long(), nil
	case "peers-required":
		return tier.PeersRequired(), nil
	}
	return false, errors.New("unknown condition " + name)
}

var scriptCommands = map[string]func(ts *testscript.TestScript, neg bool, args []string){
	"exits":    scriptExits,
	"randfile": scriptRandfile,
	"clock":    scriptClock,
	"flip":     scriptFlip,
	"same":     scriptSame,
	"perm":     scriptPerm,
	"serve":    scriptServe,
	"launch":   scriptLaunch,
	"signal":   scriptSignal,
	"await":    scriptAwait,
	"scrape":   scriptScrape,
	"relay":    scriptRelay,
	"cable":    scriptCable,
	"tamper":   scriptTamper,
	"ration":   scriptRation,
	"hidden":   scriptHidden,
}

// exits STATUS PROGRAM ARG... runs a program that must exit with that status.
func scriptExits(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) >= 2, "exits STATUS PROGRAM ARG...")
	status := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		status = exit.ExitCode()
	}
	if want := number(ts, args[0]); status != want {
		ts.Fatalf("exit status %d, want %d", status, want)
	}
}

// randfile FILE SIZE writes pseudorandom bytes, the same for the same name.
func scriptRandfile(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) == 2, "randfile FILE SIZE")
	var seed [32]byte
	copy(seed[:], args[0])
	data := make([]byte, number(ts, args[1]))
	_, err := rand.NewChaCha8(seed).Read(data)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
}

// flip FILE OFFSET inverts one bit. A negative offset counts from the end.
func scriptFlip(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) == 2, "flip FILE OFFSET")
	data, offset := []byte(ts.ReadFile(args[0])), number(ts, args[1])
	if offset < 0 {
		offset += len(data)
	}
	data[offset] ^= 1
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
}

// [!] same FILE FILE is cmp without the diff, for large or binary files.
func scriptSame(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, len(args) == 2, "same FILE FILE")
	if same := ts.ReadFile(args[0]) == ts.ReadFile(args[1]); same == neg {
		ts.Fatalf("%s and %s: same is %v", args[0], args[1], same)
	}
}

// perm OCTAL FILE... checks permissions. Guard it with [unix].
func scriptPerm(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) >= 2, "perm OCTAL FILE...")
	for _, name := range args[1:] {
		info, err := os.Stat(ts.MkAbs(name))
		ts.Check(err)
		if got := strconv.FormatUint(uint64(info.Mode().Perm()), 8); got != args[0] {
			ts.Fatalf("%s has permissions %s, want %s", name, got, args[0])
		}
	}
}

func needArgs(ts *testscript.TestScript, ok bool, usage string) {
	if !ok {
		ts.Fatalf("usage: %s", usage)
	}
}

func number(ts *testscript.TestScript, s string) int {
	n, err := strconv.Atoi(s)
	ts.Check(err)
	return n
}
