// Package killtest kills a process that is writing to a store, and checks what is left.
// Only tests import it.
package killtest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

const placeVariable = "TARN_TEST_VICTIM"

// Place returns what was given to [Child] if this process is that child, and otherwise "".
func Place() string { return os.Getenv(placeVariable) }

// Child runs the test again in a process of its own, and kills that a moment after its
// nth line of output. It returns all the lines. place says where the store is.
func Child(t *testing.T, place string, n int, moment time.Duration) (lines []string) {
	t.Helper()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$") //nolint:gosec // It is the test itself.
	child.Env, child.Stderr = append(os.Environ(), placeVariable+"="+place), t.Output()
	out := bufio.NewScanner(must.Get(child.StdoutPipe()))
	must.Succeed(t, child.Start())
	for out.Scan() {
		if lines = append(lines, out.Text()); len(lines) == n {
			time.Sleep(moment)
			_ = child.Process.Kill() // it may have finished
		}
	}
	if _ = child.Wait(); len(lines) < n {
		t.Fatalf("the child stopped by itself: %q", lines)
	}
	return lines
}

// A Workload is an endless run of steps. Each adds entries that expire 8 steps later, makes and
// deletes a collection, sweeps, and replaces a body. A line of output acknowledges it.
type Workload struct {
	// BodySize should be too large for the store to write the body with its record.
	BodySize int
	// StepTime is about how long a step takes, so that a kill may fall anywhere in one.
	StepTime time.Duration
}

const entriesPerStep, entrySize = 100, 200

func stepData(step, size int) []byte { return bytes.Repeat([]byte{byte(step)}, size) }

// Run goes on from the last step that s holds, and never returns.
func (w Workload) Run(t *testing.T, s gateway.Store) {
	t.Helper()
	ctx, step := t.Context(), 0
	if o, body, err := s.Get(ctx, "body"); err == nil {
		step = int(o.Modified.Unix()) + 1
		must.Succeed(t, body.Close())
	}
	for ; ; step++ {
		now, entries := time.Unix(int64(step), 0), make([]gateway.Entry, entriesPerStep)
		for i := range entries {
			entries[i] = gateway.Entry{Cursor: 1, ID: fmt.Sprint(step, ".", i), Data: stepData(step, entrySize), Expires: now.Add(8 * time.Second)}
		}
		must.Get(s.Append(ctx, "kept", gateway.Owner{}, entries, gateway.Quota{}))
		must.Get(s.Append(ctx, "brief", gateway.Owner{}, entries, gateway.Quota{}))
		must.Succeed(t, errors.Join(s.Delete(ctx, "brief", gateway.Owner{}), s.Expire(ctx, now)))
		must.Get(s.Put(ctx, gateway.Object{Name: "body", Modified: now}, bytes.NewReader(stepData(step, w.BodySize)), gateway.PutOptions{}))
		fmt.Println(step)
	}
}

// Kill starts a [Child], which must call Run, and kills it at a random point. It returns the
// last step that was acknowledged.
func (w Workload) Kill(t *testing.T, place string, random *rand.Rand) (acknowledged int) {
	t.Helper()
	lines := Child(t, place, 1+random.IntN(3), time.Duration(random.Int64N(int64(w.StepTime))))
	return must.Get(strconv.Atoi(lines[len(lines)-1]))
}

// Check fails the test unless s is sound, and has all that was acknowledged and has not expired.
func (w Workload) Check(t *testing.T, s gateway.Store, acknowledged int) {
	t.Helper()
	ctx := t.Context()
	o, body, err := s.Get(ctx, "body")
	must.Succeed(t, err)
	latest, data := int(o.Modified.Unix()), must.Get(io.ReadAll(io.NewSectionReader(body, 0, o.Size)))
	must.Succeed(t, body.Close())
	if latest < acknowledged || !bytes.Equal(data, stepData(latest, w.BodySize)) {
		t.Fatalf("after step %d the body is that of %d, or not whole", acknowledged, latest)
	}
	for step := max(0, latest-6); step <= acknowledged; step++ {
		for _, i := range []int{0, entriesPerStep - 1} {
			e := must.Get(s.Entry(ctx, "kept", fmt.Sprint(step, ".", i)))
			if e.Cursor != uint64(1+entriesPerStep*step+i) || !bytes.Equal(e.Data, stepData(step, entrySize)) { //nolint:gosec // not negative
				t.Fatalf("entry %s has the cursor %d, or other data", e.ID, e.Cursor)
			}
		}
	}
	must.Get(gateway.Check(ctx, s))
}
