package main

import (
	"os"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/internal/text/units"
)

// clockVariable names the file that says how far a script's clock is from the real one.
const clockVariable = "TARN_SCRIPT_CLOCK"

// mainOnScriptClock is the "tarn" of scripts. It reads the file each time, so that
// a process which is running sees the clock jump.
func mainOnScriptClock() {
	if path := os.Getenv(clockVariable); path != "" {
		wallclock.Now = func() time.Time { return time.Now().Add(clockOffset(path)) }
	}
	main()
}

func clockOffset(path string) time.Duration {
	offset, _ := time.ParseDuration(readOrEmpty(path)) // zero until a script sets it
	return offset
}

// clock +DURATION|-DURATION|YYYY-MM-DD|real moves the clock of every tarn in the script.
// It goes on running from there.
func scriptClock(ts *testscript.TestScript, neg bool, args []string) {
	needArgs(ts, !neg && len(args) == 1, "clock +DURATION|-DURATION|YYYY-MM-DD|real")
	path := ts.Getenv(clockVariable)
	var offset time.Duration
	var step units.Duration
	switch arg := args[0]; {
	case strings.HasPrefix(arg, "+"):
		ts.Check(step.Set(arg[1:]))
		offset = clockOffset(path) + time.Duration(step)
	case strings.HasPrefix(arg, "-"):
		ts.Check(step.Set(arg[1:]))
		offset = clockOffset(path) - time.Duration(step)
	case arg != "real":
		date, err := time.Parse(time.DateOnly, arg)
		ts.Check(err)
		offset = time.Until(date)
	}
	ts.Check(os.WriteFile(path+".new", []byte(offset.String()), 0o666))
	ts.Check(os.Rename(path+".new", path))
}
