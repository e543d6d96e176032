//go:build nats

package jetstream

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
)

// A layout is a whole stream, in the form of testdata/stream-v1.json.
type layout struct {
	Config   json.RawMessage `json:"config"`
	Messages []stored        `json:"messages"`
}

type stored struct {
	Sequence uint64      `json:"sequence"`
	Subject  string      `json:"subject"`
	Header   nats.Header `json:"header,omitempty"`
	Data     string      `json:"data,omitempty"`
	Times    int         `json:"times,omitempty"` // that Data is repeated, if more than once
}

func goldenLayout(t *testing.T) (golden layout) {
	t.Helper()
	must.Succeed(t, json.Unmarshal(must.Get(os.ReadFile("testdata/stream-v1.json")), &golden))
	return golden
}

var (
	goldenOwner = gateway.Owner{0xab}
	goldenTime  = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	goldenLarge = strings.Repeat("large...", chunkSize/8) + "end"

	goldenObjects = map[gateway.Object]string{
		{Name: "ward//vitals.jpg", Owner: goldenOwner, Version: gateway.Version{1}, Size: 6, Modified: goldenTime, Expires: goldenTime.Add(time.Hour)}: "sealed",
		{Name: "large", Owner: goldenOwner, Version: gateway.Version{2}, Size: chunkSize + 3, Modified: goldenTime}:                                    goldenLarge,
	}
)

// fill makes the golden stream: a message of every kind, with the chores of a
// gateway that died after trimming a collection, and during an upload.
func fill(t *testing.T, s *Objects) {
	t.Helper()
	ctx := t.Context()
	for _, o := range slices.SortedFunc(maps.Keys(goldenObjects), func(a, b gateway.Object) int { return strings.Compare(a.Name, b.Name) }) {
		must.Get(s.Put(ctx, o, strings.NewReader(goldenObjects[o]), gateway.PutOptions{}))
	}
	must.Get(s.Put(ctx, gateway.Object{Name: "gone", Owner: goldenOwner}, strings.NewReader(""), gateway.PutOptions{}))
	must.Succeed(t, s.Delete(ctx, "gone", goldenOwner))
	for _, e := range []gateway.Entry{{ID: "a", Data: []byte("71"), Expires: goldenTime}, {ID: "b", Data: []byte("72")}} {
		e.Cursor, e.Added = 7, goldenTime
		_, err := s.Append(ctx, "ward/pulse", goldenOwner, []gateway.Entry{e}, gateway.Quota{})
		must.Succeed(t, err)
	}
	trim := must.Get(s.begin(ctx, "ward/pulse", goldenOwner))
	must.Succeed(t, errors.Join(s.expire(ctx, trim, goldenOwner, goldenTime), s.store(ctx, goldenOwner, trim)))
	must.Succeed(t, (&upload{store: s}).receive(ctx, strings.NewReader(goldenLarge[:chunkSize])))
	must.Succeed(t, s.Check(ctx))
}

// dump returns the stream's messages without the headers that NATS defines, or that the
// first release did not write and does not read.
func dump(t *testing.T, s *Objects) (messages []stored) {
	t.Helper()
	for _, subject := range must.Get(s.matching(t.Context(), s.subjects.all())) {
		m := must.Get(s.last(t.Context(), subject))
		if subject == s.subjects.reservePart(0) { // the first message, which shifts every sequence
			continue
		}
		if before, _ := strconv.Atoi(m.Header.Get(beforeHeader)); before > 0 {
			m.Header.Set(beforeHeader, strconv.Itoa(before-1))
		}
		if m.Header.Get(kindHeader) == "deleted" {
			m.Header.Del(ownerHeader)
		}
		m.Header.Del(overheadHeader)
		maps.DeleteFunc(m.Header, func(key string, _ []string) bool { return strings.HasPrefix(key, "Nats-") })
		one := stored{Sequence: m.Sequence - 1, Subject: subject, Header: m.Header, Data: string(m.Data)}
		if len(m.Data) == chunkSize && one.Data == strings.Repeat(one.Data[:8], chunkSize/8) {
			one.Data, one.Times = one.Data[:8], chunkSize/8
		}
		messages = append(messages, one)
	}
	slices.SortFunc(messages, func(a, b stored) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return messages
}

func TestStreamVersion1OpensAndIsUsed(t *testing.T) {
	golden, node, ctx := goldenLayout(t), natstest.Single(t), t.Context()
	var config natsjs.StreamConfig
	must.Succeed(t, json.Unmarshal(golden.Config, &config))
	js := must.Get(natsjs.New(natstest.Connect(t, node)))
	must.Get(js.CreateStream(ctx, config))
	var last uint64
	for _, m := range golden.Messages {
		for last < m.Sequence { // chores refer to sequences, so each message replaces itself until it has its own
			data := strings.Repeat(m.Data, max(m.Times, 1))
			last = must.Get(js.PublishMsg(ctx, &nats.Msg{Subject: m.Subject, Header: m.Header, Data: []byte(data)})).Sequence
		}
	}

	s := open(t, node, Config{Replicas: 1, MustExist: true})
	for want, content := range goldenObjects {
		got, body, err := s.Get(ctx, want.Name)
		must.Succeed(t, err)
		want.Mark = got.Mark
		if data := must.Get(io.ReadAll(io.NewSectionReader(body, 0, got.Size))); got != want || string(data) != content {
			t.Errorf("got %+v with %d bytes, want %+v", got, len(data), want)
		}
	}
	if e := must.Get(s.Entry(ctx, "ward/pulse", "b")); e.Cursor != 8 || string(e.Data) != "72" || e.Added != goldenTime {
		t.Errorf("the entry is %+v", e)
	}
	_, _, deleted := s.Get(ctx, "gone")
	_, trimmed := s.Entry(ctx, "ward/pulse", "a")
	if !errors.Is(deleted, gateway.ErrNotFound) || !errors.Is(trimmed, gateway.ErrNotFound) {
		t.Errorf("what was deleted gives %v, and what was trimmed %v", deleted, trimmed)
	}

	_, least := price("")
	_, each := price("ward/pulse")
	quota, next := gateway.Quota{Bytes: chunkSize + 3 + 6 + 2 + 3*least + each + 2}, gateway.Entry{Cursor: 1, ID: "c", Data: []byte("100")}
	if _, err := s.Append(ctx, "ward/pulse", goldenOwner, []gateway.Entry{next}, quota); !errors.Is(err, gateway.ErrQuota) {
		t.Errorf("one byte over the quota: got %v", err)
	}
	next.Data = []byte("73")
	if receipts, err := s.Append(ctx, "ward/pulse", goldenOwner, []gateway.Entry{next}, quota); err != nil || receipts[0].Cursor != 9 {
		t.Errorf("the next entry got %v, error %v", receipts, err)
	}
	must.Succeed(t, s.Expire(ctx, goldenTime.Add(time.Hour)))
	must.Succeed(t, s.Expire(ctx, time.Now().Add(2*uploadPatience)))
	expectKinds(t, s, "body", "body", "entry", "entry", "health", "id", "id", "object", "object", "usage")
}

// Subscribers, and gateways of an earlier release on the same stream, rely on this.
func TestStreamIsWrittenAsInVersion1(t *testing.T) {
	s := openSingle(t)
	fill(t, s)
	bodyID := regexp.MustCompile(`\b[0-9a-f]{32}\b`)
	withoutRandom := func(messages []stored) string {
		for _, m := range messages {
			if m.Header.Get("Tarn-Body") != "" {
				encoded := must.Get(base64.StdEncoding.DecodeString(m.Header.Get("Tarn-Record")))
				m.Header.Set("Tarn-Record", strings.Replace(hex.EncodeToString(encoded), m.Header.Get("Tarn-Body"), "ID", 1))
			}
		}
		return bodyID.ReplaceAllString(string(must.Get(json.MarshalIndent(messages, "", " "))), "ID")
	}
	if got, want := withoutRandom(dump(t, s)), withoutRandom(goldenLayout(t).Messages); got != want {
		t.Errorf("the stream holds\n%s\nwant\n%s", got, want)
	}
}

func TestFormatAndWritersHaveTheirHeaders(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	o := gateway.Object{Name: "x", Owner: goldenOwner, Format: gateway.Format{Number: 50, Stated: true}}
	must.Get(s.Put(ctx, o, strings.NewReader("{}"), gateway.PutOptions{}))
	must.Succeed(t, s.Transfer(ctx, "x", goldenOwner, gateway.Owner{1}))
	header := must.Get(s.last(ctx, "tarn.object.x")).Header
	if header.Get("Tarn-Content-Format") != "50" || header.Get("Tarn-Writers") != "AAAAAAAAAACr"+strings.Repeat("A", 42)+"==" {
		t.Errorf("the headers are %v", header)
	}
}
