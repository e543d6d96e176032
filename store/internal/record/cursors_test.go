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
	const entries = MaxGaps + 10
	for i := range uint64(entries) {
		must.Succeed(t, s.appendOne("c", gateway.Owner{}, &gateway.Entry{Cursor: 1 + 2*i, ID: "x", Restored: true}, nil, gateway.Quota{}))
	}
	if h := s.Head; h.Gaps.Len() != MaxGaps || h.Count() != entries || !h.Restored {
		t.Errorf("%d entries have %d gaps; restored: %v", h.Count(), h.Gaps.Len(), h.Restored)
	}
}
