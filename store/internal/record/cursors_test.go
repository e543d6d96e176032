package record

import (
	"bytes"
	"os"
	"testing"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

func TestGoldenHeadVersion2(t *testing.T) {
	golden := must.Get(os.ReadFile("testdata/head-v2.cbor"))
	want := Head{Object: gateway.Object{
		Name: "c", Owner: gateway.Owner{1}, Size: 4, First: 7, Last: 20, Gaps: gateway.Gaps("").With(7, 20), Restored: true,
	}}
	if got := must.Get(DecodeHead(golden)); got != want || !bytes.Equal(want.Encode(), golden) {
		t.Errorf("read %+v, and wrote %x", got, want.Encode())
	}
}

func TestGoldenRetired(t *testing.T) {
	golden := must.Get(os.ReadFile("testdata/retired-v1.cbor"))
	if got := must.Get(DecodeRetired(golden)); got != 1001 || !bytes.Equal(EncodeRetired(1001), golden) {
		t.Errorf("read %d, and wrote %x", got, EncodeRetired(1001))
	}
}

func TestGapsOfARestoreAreBounded(t *testing.T) {
	var s State
	skip := func(missing uint64, restored bool) error {
		cursor := s.Head.Last + missing + 1
		err := s.appendOne("c", gateway.Owner{}, &gateway.Entry{Cursor: cursor, ID: "x", Restored: restored}, nil, gateway.Quota{})
		if err == nil && s.Head.Last != cursor {
			t.Fatalf("the cursor %d became %d", cursor, s.Head.Last)
		}
		return err
	}
	for range 1 + MaxGaps {
		must.Succeed(t, skip(1, true))
	}
	for range gapLimit - MaxGaps {
		must.Succeed(t, skip(maxLost+1, true))
	}
	must.Fail(t, skip(maxLost+1, true), "at most 2048 gaps")
	must.Succeed(t, skip(maxLost, true))
	must.Succeed(t, skip(1, false)) // a post is never refused, and loses nothing
	if h := s.Head; h.Gaps.Len() != gapLimit+1 || h.Count() != gapLimit+3+maxLost {
		t.Errorf("%d entries have %d gaps", h.Count(), h.Gaps.Len())
	}
}

// A sweep does this for every entry, while other writers wait.
func TestDroppingAnEntryCopiesNoGaps(t *testing.T) {
	var h Head
	for i := range uint64(MaxGaps) {
		must.Succeed(t, h.extend(1+2*i, true))
	}
	if n := testing.AllocsPerRun(1, func() { h.startAt(h.Next(h.First + 1)) }); n > 2 || h.Gaps.Len() != MaxGaps-3 {
		t.Errorf("%v allocations left %d gaps", n, h.Gaps.Len())
	}
}

func TestRemovalOfARestoredCollectionRetiresItsLostCursors(t *testing.T) {
	var s State
	must.Succeed(t, s.appendOne("c", gateway.Owner{}, &gateway.Entry{Cursor: 1000, ID: "x", Restored: true}, nil, gateway.Quota{}))
	s.shrink(Head{})
	if cursor := s.nextCursor(&gateway.Entry{Cursor: 1}); cursor <= 1000+blindLeap {
		t.Errorf("under a clock that is behind, it starts again at %d", cursor)
	}
}

func TestLossRetiresTheHighestLeapOfAnEarlierOne(t *testing.T) {
	retired := RetiredAfterLoss(0)
	highest := retired + 2*blindLeap - 1
	for range 100 {
		if next := RetiredAfterLoss(retired); next <= highest {
			t.Fatalf("a collection may have leapt to %d, and new ones start above %d", highest, next)
		}
	}
}
