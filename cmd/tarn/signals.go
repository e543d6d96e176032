package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/spf13/cobra"
)

// interrupt says what SIGINT and SIGTERM must do at this moment.
var interrupt struct {
	sync.Mutex
	stop context.CancelFunc // set while a command can stop cleanly
	// Until graceEnds another signal is ignored, since GNU timeout sends its one signal twice.
	graceEnds time.Time
}

// untilInterrupted returns a context that the first SIGINT or SIGTERM cancels,
// for a command that has a clean way to stop. Without it, and on a second
// signal, the process removes its unfinished outputs and exits at once.
func untilInterrupted(parent context.Context) context.Context {
	ctx, stop := context.WithCancel(parent)
	interrupt.Lock()
	defer interrupt.Unlock()
	interrupt.stop = stop
	return ctx
}

var interrupts = make(chan os.Signal, 1)

// handleSignals starts acting on SIGINT and SIGTERM.
func handleSignals() {
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	go func() {
		for range interrupts {
			onInterrupt()
		}
	}()
}

func onInterrupt() {
	interrupt.Lock()
	if interrupt.stop != nil {
		interrupt.stop()
		interrupt.stop, interrupt.graceEnds = nil, time.Now().Add(100*time.Millisecond)
	}
	if time.Now().Before(interrupt.graceEnds) {
		interrupt.Unlock()
		return
	}
	inout.Abandon()
	remarkf("error: interrupted")
	os.Exit(exitFailed)
}

// stopOnHangup makes a closed terminal an interrupt for a command that writes a file,
// unless it runs under nohup. To a responder the signal means something else.
func stopOnHangup(cmd *cobra.Command) {
	writes := slices.ContainsFunc(namedFiles(cmd), func(f namedFile) bool { return f.use == written })
	if writes && !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(interrupts, syscall.SIGHUP)
	}
}
