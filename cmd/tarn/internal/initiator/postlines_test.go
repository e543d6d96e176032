package initiator

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

// piped returns a payload that cannot be read again.
func piped(r io.Reader) Payload {
	return Payload{Name: "log", Size: -1, Content: struct {
		io.Reader
		io.Seeker
	}{Reader: r}}
}

// postPlain posts the lines of p, and answer says what becomes of each request.
func postPlain(ctx context.Context, p Payload, answer func([]gateway.Parcel) (int, error)) (int, error) {
	source, err := new(Conn).NewSource(ctx, p, "")
	if err != nil {
		return 0, err
	}
	return source.Post(ctx, func(_ context.Context, group ...gateway.Parcel) (int, error) { return answer(group) })
}

func TestLinesShareARequestButWaitForNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		go func() {
			for _, text := range []string{"1\n2", "2\n3\n4\n", strings.Repeat("\n", gateway.MaxBatchEntries+1)} {
				must.Get(io.WriteString(w, text))
				time.Sleep(time.Second)
			}
			must.Succeed(t, w.Close())
		}()
		var got [][2]int // the second in which a request began, and its lines
		start := time.Now()
		must.Get(postPlain(t.Context(), piped(r), func(group []gateway.Parcel) (int, error) {
			got = append(got, [2]int{int(time.Since(start).Seconds()), len(group)})
			return len(group), nil
		}))
		if want := [][2]int{{0, 1}, {1, 3}, {2, gateway.MaxBatchEntries}, {2, 1}}; !slices.Equal(got, want) {
			t.Errorf("the requests were %v, want %v", got, want)
		}
	})
}

func TestLinesOfAFileFillTheirBatches(t *testing.T) {
	text := strings.Repeat("72\n", gateway.MaxBatchEntries+1) + strings.Repeat("7", maxWaiting) + "\n72"
	var groups []int
	must.Get(postPlain(t.Context(), Payload{Content: strings.NewReader(text), Size: int64(len(text))}, func(group []gateway.Parcel) (int, error) {
		groups = append(groups, len(group))
		return len(group), nil
	}))
	if want := []int{gateway.MaxBatchEntries, 1, 1, 1}; !slices.Equal(groups, want) {
		t.Errorf("the requests had %v lines, want %v", groups, want)
	}
}

func TestFailureLeavesLaterLinesInThePipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipe := strings.NewReader(strings.Repeat("7200\n", 20_000))
		_, err := postPlain(t.Context(), piped(pipe), func([]gateway.Parcel) (int, error) {
			time.Sleep(time.Minute)
			return 1, &gateway.UnconfirmedError{Err: io.ErrClosedPipe, Entries: 5}
		})
		must.Fail(t, err, "lines 2 to 6 of log may have been stored")
		must.Fail(t, err, "read up to line 13108,") // in which the first 64 KiB end
		if left := string(must.Get(io.ReadAll(pipe))); left != strings.Repeat("7200\n", 20_000-13108) {
			t.Errorf("%d bytes are left, from %.9q", len(left), left)
		}
	})
}

func TestBacklogInAPipeTakesFewRequests(t *testing.T) {
	requests, backlog := 0, strings.Repeat(strings.Repeat("7", 36)+"\n", 10_000)
	posted := must.Get(postPlain(t.Context(), piped(strings.NewReader(backlog)), func(group []gateway.Parcel) (int, error) {
		requests++
		return len(group), nil
	}))
	if posted != 10_000 || requests > 7 {
		t.Errorf("%d lines took %d requests", posted, requests)
	}
}

func TestFailureDoesNotWaitForASilentWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent, w := io.Pipe()
		defer w.Close()
		_, err := postPlain(t.Context(), piped(io.MultiReader(strings.NewReader("72\n7"), silent)), func([]gateway.Parcel) (int, error) {
			return 0, io.ErrClosedPipe
		})
		must.Fail(t, err, "read into line 2,")
	})
}

func TestLineThatAFailedReadCutsShortIsNotPosted(t *testing.T) {
	p := piped(io.MultiReader(strings.NewReader("72\n7"), iotest.ErrReader(io.ErrNoProgress)))
	posted, err := postPlain(t.Context(), p, func(group []gateway.Parcel) (int, error) { return len(group), nil })
	if must.Fail(t, err, io.ErrNoProgress.Error()); posted != 1 {
		t.Errorf("%d lines were posted", posted)
	}
}

func TestSilentPipeDoesNotOutlastItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent, w := io.Pipe()
		defer w.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		// A first line may begin as a sealed file does, and still is not held back.
		posted, err := postPlain(ctx, piped(io.MultiReader(strings.NewReader("b"), strings.NewReader("\n"), silent)), func(group []gateway.Parcel) (int, error) {
			return len(group), ctx.Err()
		})
		if must.Fail(t, err, "read up to line 1,"); posted != 1 {
			t.Errorf("%d lines were posted", posted)
		}
	})
}
