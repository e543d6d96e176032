package period

import (
	"errors"
	"testing"

	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/internal/test/tier"
)

func TestAKeyIsValidInExactlyItsEpochs(t *testing.T) {
	tier.Slow(t)
	const last = 4*block + 1
	for from := range uint32(last) {
		for to := from; to < last; to++ {
			held := policy.NewSet(Range{Current: to}.Attributes(from)...)
			for epoch := range uint32(last + block) {
				if got, want := Policy(epoch).Admits(held), from <= epoch && epoch <= to; got != want {
					t.Fatalf("a key for %d to %d in epoch %d: %v", from, to, epoch, got)
				}
			}
		}
	}
}

func TestKeysGrowSlowly(t *testing.T) {
	if n := len((Range{Current: 1000}).Attributes(0)); n > 2*block+1000/block {
		t.Errorf("1000 epochs take %d attributes", n)
	}
}

func TestNoKeyIsValidInASkippedEpoch(t *testing.T) {
	r := Range{Current: 3}
	if err := errors.Join(r.Skip(20, 40), r.Rotate(), r.Skip(0, 5), r.Rotate()); err != nil {
		t.Fatal(err)
	}
	held := policy.NewSet(r.Attributes(2)...)
	for epoch := range r.Current + block {
		if got, want := Policy(epoch).Admits(held), 2 <= epoch && epoch <= 20 || epoch == 61 || epoch == 67; got != want {
			t.Errorf("in epoch %d: %v", epoch, got)
		}
	}
}
