//go:build nats

package jetstream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/natstest"
	"github.com/tarn/tarn/internal/test/tier"
	"github.com/tarn/tarn/store/internal/census"
)

// openIn starts a lone server on a folder. Its files are whole once stop has returned.
func openIn(t *testing.T, dir string) (s *Objects, stop func()) {
	t.Helper()
	node := serverIn(t, dir)
	return open(t, node, Config{Replicas: 1}), func() { shutDown(node) }
}

func serverIn(t *testing.T, dir string, adjust ...func(*server.Options)) *server.Server {
	t.Helper()
	return natstest.Single(t, append(adjust, func(o *server.Options) { o.StoreDir, o.JetStreamMaxStore = dir, 1<<46 })...)
}

func shutDown(node *server.Server) {
	node.Shutdown()
	node.WaitForShutdown()
}

func blockIn(dir string) string {
	return must.Get(filepath.Glob(filepath.Join(dir, "jetstream/*/streams/TARN/msgs/*.blk")))[0]
}

func put(t *testing.T, s *Objects, name string, owner gateway.Owner) {
	t.Helper()
	must.Get(s.Put(t.Context(), gateway.Object{Name: name, Owner: owner}, strings.NewReader("body of "+name), gateway.PutOptions{}))
}

func post(t *testing.T, s *Objects, name string, ids ...string) {
	t.Helper()
	var entries []gateway.Entry
	for _, id := range ids {
		entries = append(entries, gateway.Entry{Cursor: 1, ID: id, Data: []byte("data of " + id)})
	}
	must.Get(s.Append(t.Context(), name, gateway.Owner{}, entries, gateway.Quota{}))
}

func drop(t *testing.T, s *Objects, subject string) {
	t.Helper()
	must.Succeed(t, s.stream.Purge(t.Context(), natsjs.WithPurgeSubject(subject)))
}

// readFeed takes one change from each call, as a reader with very small pages would.
func readFeed(t *testing.T, s *Objects) string {
	t.Helper()
	var got []string
	for cursor := (gateway.FeedCursor{}); len(got) < 100; {
		for c, err := range s.Feed(t.Context(), "", cursor) {
			switch cursor = c.Cursor; {
			case errors.Is(err, gateway.ErrDamaged):
				got = append(got, c.Name+"!")
			case must.Get(c, err).Kind == gateway.CaughtUp:
				return strings.Join(got, " ")
			default:
				got = append(got, c.Name+c.Entry.ID)
			}
			break
		}
	}
	return "endless"
}

func expectSound(t *testing.T, s *Objects) {
	t.Helper()
	must.Get(gateway.Check(t.Context(), s))
	if found := must.Get(s.Audit(t.Context())); len(found) > 0 {
		t.Errorf("an audit finds %q", found)
	}
}

func TestDamageIsReportedAndCanBeRemoved(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	post(t, s, "entries", "1", "2", "3")
	post(t, s, "head", "1", "2", "3")
	must.Get(s.Put(ctx, gateway.Object{Name: "body"}, bytes.NewReader(twoChunks), gateway.PutOptions{}))
	must.Get(s.publish(ctx, &nats.Msg{Subject: s.subjects.head("head"), Header: nats.Header{recordHeader: {"junk"}}}))
	drop(t, s, s.subjects.entry("entries", 2))
	drop(t, s, s.subjects.chunk(must.Get(s.fetchHead(ctx, "body")).Body, 1))
	o, body, _ := s.Get(ctx, "body")
	if _, err := io.ReadAll(io.NewSectionReader(body, 0, o.Size)); !errors.Is(err, gateway.ErrDamaged) {
		t.Errorf("a body without its end: got %v", err)
	}
	tally, err := gateway.Check(ctx, s)
	if found, _ := errors.AsType[*gateway.IncompleteError](err); found == nil || len(found.Omissions) != 3 || tally.Entries != 2 {
		t.Fatalf("read %+v: %#v", tally, err)
	}
	if lost := must.Get(s.Repair(ctx)); len(lost) != 2 || lost[0].Name != "head" || !strings.Contains(lost[1].Cause, "stored 7 items") {
		t.Errorf("gave up %q", lost)
	}
	must.Succeed(t, errors.Join(s.Delete(ctx, "entries", gateway.Owner{}), s.Delete(ctx, "body", gateway.Owner{})))
	expectSound(t, s)
	// The note of damage and the repair's removal each came with an empty usage.
	expectKinds(t, s, "lost", "object", "object", "object", "retired", "usage", "usage", "usage")
}

// spoilMessages flips a bit in the latest message of each subject, while no server runs.
func spoilMessages(t *testing.T, dir string, subjects ...string) {
	t.Helper()
	data := must.Get(os.ReadFile(blockIn(dir)))
	for _, subject := range subjects {
		data[bytes.LastIndex(data, []byte(subject))+len(subject)+6] ^= 1
	}
	must.Succeed(t, os.WriteFile(blockIn(dir), data, 0o600))
}

// A server answers for a message whose checksum fails as it does for one that is not there.
func TestFlippedBitIsNotTakenForAbsence(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s, stop := openIn(t, dir)
	for _, name := range []string{"before", "flipped", "later"} {
		put(t, s, name, gateway.Owner{})
	}
	stop()
	spoilMessages(t, dir, s.subjects.head("flipped"))
	s, _ = openIn(t, dir)

	_, _, getErr := s.Get(ctx, "flipped")
	_, putErr := s.Put(ctx, gateway.Object{Name: "flipped", Owner: gateway.Owner{1}}, strings.NewReader(""), gateway.PutOptions{})
	for i, err := range []error{getErr, putErr, s.Delete(ctx, "flipped", gateway.Owner{}), s.Expire(ctx, time.Now()), firstError(s.List(ctx, "f"))} {
		if !errors.Is(err, gateway.ErrDamaged) {
			t.Errorf("request %d got %v, want ErrDamaged", i, err)
		}
	}
	if got := readFeed(t, s); got != "before later flipped!" {
		t.Errorf("the feed has %s", got)
	}
	tally, err := gateway.Check(ctx, s)
	if found, _ := errors.AsType[*gateway.IncompleteError](err); found == nil || found.Omissions[0].Name != "flipped" || tally.Objects != 2 {
		t.Errorf("read %+v: %v", tally, err)
	}

	must.Get(s.Repair(ctx))
	must.Succeed(t, s.Expire(ctx, time.Now().Add(2*gateway.RemovalPatience)))
	expectSound(t, s)
	put(t, s, "flipped", gateway.Owner{1})
	if tally := must.Get(gateway.Check(ctx, s)); tally.Objects != 3 || readFeed(t, s) != "before later flipped" {
		t.Errorf("with the name in use again there are %d objects, and the feed has %s", tally.Objects, readFeed(t, s))
	}
}

// A server's checksum does not cover the length of a message's headers, which follows its subject.
func TestDamagedLengthOfHeadersShortensNothing(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s, stop := openIn(t, dir)
	post(t, s, "c", "1", "2", "3", "4")
	put(t, s, "x", gateway.Owner{})
	put(t, s, "last", gateway.Owner{})
	stop()
	data := must.Get(os.ReadFile(blockIn(dir)))
	for subject, change := range map[string]func(uint32) uint32{
		s.subjects.entry("c", 1): func(n uint32) uint32 { return n + 2 },
		s.subjects.entry("c", 2): func(n uint32) uint32 { return n - 2 },
		s.subjects.id("c", "3"):  func(n uint32) uint32 { return n + 1 },
		s.subjects.head("x"):     func(uint32) uint32 { return 0 },
	} {
		length := data[bytes.LastIndex(data, []byte(subject))+len(subject):]
		binary.LittleEndian.PutUint32(length, change(binary.LittleEndian.Uint32(length)))
	}
	must.Succeed(t, os.WriteFile(blockIn(dir), data, 0o600))
	s, _ = openIn(t, dir)
	if got := readFeed(t, s); got != "c! c! c3 c4 x! last" {
		t.Errorf("the feed has %s", got)
	}
	must.Get(s.Repair(ctx))
	must.Get(s.Entry(ctx, "c", "3"))
	must.Succeed(t, s.Delete(ctx, "c", gateway.Owner{}))
	expectSound(t, s)
}

func TestUnreadableCountsAreRepaired(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s, stop := openIn(t, dir)
	post(t, s, "gone", "1")
	must.Succeed(t, s.Delete(ctx, "gone", gateway.Owner{}))
	put(t, s, "kept", gateway.Owner{})
	stop()
	spoilMessages(t, dir, s.subjects.usage(gateway.Owner{}), s.subjects.retired())
	s, _ = openIn(t, dir)
	if found, lost := must.Get(s.Audit(ctx)), must.Get(s.Repair(ctx)); len(found) != 2 || !slices.Equal(found, lost) {
		t.Errorf("found %q, and gave up %q", found, lost)
	}
	post(t, s, "new", "1")
	must.Succeed(t, s.Delete(ctx, "new", gateway.Owner{}))
	expectSound(t, s)
}

// A server that is told to replace a message that it cannot read tries for ever.
func TestUnreadableMessageIsNeverReplaced(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s, stop := openIn(t, dir)
	post(t, s, "c", "a", "b")
	post(t, s, "gone", "a")
	must.Succeed(t, s.Check(ctx))
	put(t, s, "last", gateway.Owner{})
	stop()
	spoilMessages(t, dir, s.subjects.id("c", "a"), s.subjects.entry("gone", 1), s.subjects.health())
	s, _ = openIn(t, dir)
	must.Succeed(t, errors.Join(s.Check(ctx), s.Check(ctx), s.Delete(ctx, "gone", gateway.Owner{})))

	again := []gateway.Entry{{Cursor: 1, ID: "a", Data: []byte("data of a"), Restored: true}}
	for _, name := range []string{"c", "gone"} {
		if _, err := s.Append(ctx, name, gateway.Owner{}, again, gateway.Quota{}); !errors.Is(err, gateway.ErrDamaged) {
			t.Errorf("%s: got %v, want ErrDamaged", name, err)
		}
	}
	if found := must.Get(s.Audit(ctx)); len(found) != 1 || found[0].Name != "c" {
		t.Errorf("found %q", found)
	}
	must.Get(s.Repair(ctx))
	if got := must.Get(s.Append(ctx, "c", gateway.Owner{}, again, gateway.Quota{})); got[0] != (gateway.Receipt{Cursor: 1}) {
		t.Errorf("after a repair it got %+v", got)
	}
	must.Get(s.Entry(ctx, "c", "a"))
	expectSound(t, s)
}

func TestFeedReportsLostEntries(t *testing.T) {
	s := openSingle(t)
	post(t, s, "a", "1", "2", "3")
	post(t, s, "b", "1", "2")
	post(t, s, "a", "4", "5")
	for _, subject := range []string{s.subjects.entry("a", 3), s.subjects.entry("a", 5), s.subjects.entry("b", 1)} {
		drop(t, s, subject)
	}
	if got := readFeed(t, s); got != "a1 a2 b! b2 a! a4 a!" {
		t.Errorf("the feed has %s", got)
	}
}

func TestAuditFindsADroppedObjectAndNoWriteInProgress(t *testing.T) {
	s, ctx := openSingle(t), t.Context()
	put(t, s, "dropped", gateway.Owner{1})
	put(t, s, "newest", gateway.Owner{2}) // a witness would miss that one
	drop(t, s, s.subjects.head("dropped"))
	var writing sync.WaitGroup
	writing.Go(func() {
		for i := range 100 {
			put(t, s, strconv.Itoa(i), gateway.Owner{2})
		}
	})
	for range 20 {
		if found := must.Get(s.Audit(ctx)); len(found) != 1 || !strings.Contains(found[0].Cause, "0000 has stored 1 items of 15 bytes") {
			t.Errorf("found %q", found)
		}
	}
	writing.Wait()
	must.Get(s.Repair(ctx))
	expectSound(t, s)
}

// A server that finds its last block changed at the end reads it again, and cuts it off at
// the first bad message. Only the witness shows that.
func TestNoFlipOrTruncationGivesAWrongAnswer(t *testing.T) {
	ctx, whole := t.Context(), t.TempDir()
	node := serverIn(t, whole)
	s := open(t, node, witnessIn(whole))
	objects, collections := []string{"a", "b", "replaced", "deleted", "absent"}, []string{"ward/a", "ward/b"}
	put(t, s, "a", gateway.Owner{1})
	put(t, s, "replaced", gateway.Owner{1})
	post(t, s, "ward/a", "0", "1", "7")
	put(t, s, "deleted", gateway.Owner{2})
	post(t, s, "ward/b", "0", "7")
	put(t, s, "replaced", gateway.Owner{1})
	must.Succeed(t, s.Delete(ctx, "deleted", gateway.Owner{2}))
	post(t, s, "ward/a", "14", "15")
	put(t, s, "b", gateway.Owner{2})
	want := census.Take(t, s, objects, collections, 15)
	must.Succeed(t, s.Close())
	shutDown(node)

	random, outcomes, trials := rand.New(rand.NewPCG(19, 2)), map[string]int{}, tier.Pick(10, 50)
	if tier.All() {
		trials = 1000
	}
	for range trials {
		dir := t.TempDir()
		must.Succeed(t, os.CopyFS(dir, os.DirFS(whole)))
		t.Run(spoil(t, random, dir), func(t *testing.T) {
			node := serverIn(t, dir)
			s, err := Open(ctx, natstest.Connect(t, node), witnessIn(dir))
			if errors.Is(err, errCutOffDamage) {
				outcomes["cut off by the server, and refused"]++
				// Until it starts again, the server's index may list what it has cut off, and a write then never ends.
				shutDown(node)
				node = serverIn(t, dir)
				config := witnessIn(dir)
				config.MustExist = true
				must.Get(open(t, node, config).Repair(ctx))
				put(t, open(t, node, witnessIn(dir)), "after the repair", gateway.Owner{1})
				return
			}
			defer must.Get(s, err).Close()
			_, checked := gateway.Check(ctx, s)
			got := census.Take(t, s, objects, collections, 15)
			for question, answer := range got {
				if answer != want[question] {
					t.Errorf("%s gives %.300s, want %.300s", question, answer, want[question])
				}
			}
			found := checked != nil || len(must.Get(s.Audit(ctx))) > 0
			switch {
			case len(got) == len(want):
				outcomes["no effect on reads"]++
			case !found:
				t.Error("a check finds nothing")
			default:
				outcomes["reported by reads"]++
				must.Get(s.Repair(ctx))
				put(t, s, "b", gateway.Owner{2})
			}
		})
		must.Succeed(t, os.RemoveAll(dir))
	}
	if t.Log(outcomes); outcomes["reported by reads"] == 0 {
		t.Error("no damage was met")
	}
}

// spoil flips a bit or cuts a file short, in the stream's messages or now and then in their index.
func spoil(t *testing.T, random *rand.Rand, dir string) (what string) {
	t.Helper()
	path := blockIn(dir)
	if random.IntN(10) == 0 {
		path = filepath.Join(filepath.Dir(path), "index.db")
	}
	data := must.Get(os.ReadFile(path))
	at := random.IntN(len(data))
	// Zeros are most of the reserve.
	for len(bytes.Trim(data[at:min(len(data), at+8)], "\x00")) == 0 || filepath.Ext(path) == ".blk" && isHighInSequence(data, at) {
		at = random.IntN(len(data))
	}
	if random.IntN(10) == 0 {
		data, what = data[:at], fmt.Sprint("cut at ", at)
	} else {
		bit := random.IntN(8)
		data[at] ^= 1 << bit
		what = fmt.Sprintf("bit %d of byte %d", bit, at)
	}
	must.Succeed(t, os.WriteFile(path, data, 0o600))
	return filepath.Base(path) + " " + what
}

// isHighInSequence reports one of the upper six bytes of a message's sequence number. NATS 2.15
// counts up to such a number before it looks at the checksum, and so may never finish starting.
func isHighInSequence(block []byte, at int) bool {
	const lengthSize, hasHeaders = 4, 1 << 31
	for {
		length := int(binary.LittleEndian.Uint32(block) &^ hasHeaders)
		if at < length {
			return at >= lengthSize+2 && at < lengthSize+8
		}
		block, at = block[length:], at-length
	}
}
