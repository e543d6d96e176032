package feed

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
)

const (
	backlogMark = "passed"
	behindMark  = "behind"
	rewindMark  = "rewind"
	maxSpans    = 1024
	noKeys      = "-" // in place of a digest, so that any keys are tried
)

// A backlog lists the entries that a reader passed over because its keys did not open
// them, so that it can try them again when the keys change.
//
// Such an entry may be for other readers, or for an attribute that was added after the
// key was issued and that the key gains when it is refreshed. The reader cannot tell
// which, since an addition begins no epoch and Covercrypt hides its policies.
type backlog struct {
	keys  string // the digest of keys that open none of the entries
	spans []span // oldest first

	// behind is the cursor of the first entry that was from a later epoch than the keys, or 0.
	// Those are likely to be for this reader, so none is forgotten. If the spans from there
	// on have overflowed, new keys go back to it and read all again.
	behind     uint64
	overflowed bool
}

// A span is the readings of one series between two cursors or, if series is zero, a run
// of sealed objects.
type span struct {
	first, last uint64
	series      abe.SeriesID
}

// spanOf returns the span of one item.
func spanOf(item gateway.Item) span {
	s := span{first: item.Place.Cursor, last: item.Place.Cursor}
	if _, isFile := abe.KindOf(item.Data); !isFile {
		s.series, _, _ = abe.IdentifyReading(item.Data)
	}
	return s
}

func (s span) isSeries() bool { return s.series != abe.SeriesID{} }

// add records an entry that the given keys did not open, and that came next after the cursor
// previous. It reports whether older entries were forgotten to make room.
func (b *backlog) add(added span, previous uint64, keys string) (forgot bool) {
	if len(b.spans) == 0 {
		b.keys = cmp.Or(keys, noKeys)
	} else if b.keys != keys { // as when the collection was away while the keys changed
		b.keys = noKeys
	}
	for i, s := range slices.Backward(b.spans) {
		if s.series == added.series && (s.isSeries() || s.last == previous) {
			b.spans[i].last = added.last
			return false
		}
	}
	b.spans = append(b.spans, added)
	return b.trim()
}

func (b *backlog) trim() (forgot bool) {
	for len(b.spans) > maxSpans {
		oldest := b.spans[0]
		b.spans = b.spans[1:]
		if b.behind != 0 && oldest.last >= b.behind {
			b.overflowed = true
		}
		forgot = forgot || b.behind == 0 || oldest.first < b.behind
	}
	return forgot
}

// fallBehind notes an entry that is from a later epoch than the keys.
func (b *backlog) fallBehind(cursor uint64) {
	if b.behind == 0 {
		b.behind = cursor
	}
}

// rewind drops all from b.behind on, and returns the cursor from which to read that again.
func (b *backlog) rewind() uint64 {
	before := b.behind - 1
	b.spans = slices.DeleteFunc(b.spans, func(s span) bool { return s.first > before })
	for i := range b.spans {
		b.spans[i].last = min(b.spans[i].last, before)
	}
	b.behind, b.overflowed = 0, false
	return before
}

// index returns the position of the span that has an entry, or -1.
func (b *backlog) index(e span) int {
	return slices.IndexFunc(b.spans, func(s span) bool { return s.series == e.series && s.first <= e.first && e.first <= s.last })
}

// remove takes out an entry that b has. For a reading it takes out the earlier ones of
// its series too, since one key opens them all and they are tried in order. To cut a run in
// two may take room, so it reports as add does.
func (b *backlog) remove(e span) (forgot bool) {
	i := b.index(e)
	if i < 0 { // an earlier removal has forgotten it
		return false
	}
	s := b.spans[i]
	var rest []span
	if s.first < e.first && !s.isSeries() {
		rest = append(rest, span{first: s.first, last: e.first - 1})
	}
	if e.first < s.last {
		rest = append(rest, span{e.first + 1, s.last, s.series})
	}
	b.spans = slices.Replace(b.spans, i, i+1, rest...)
	return b.trim()
}

// bounds returns the lowest and the highest cursor of a backlog that is not empty.
func (b *backlog) bounds() (first, last uint64) {
	first = b.spans[0].first
	for _, s := range b.spans {
		first, last = min(first, s.first), max(last, s.last)
	}
	return first, last
}

// expire forgets the spans that end before the oldest entry that is left.
func (b *backlog) expire(oldest uint64) {
	b.spans = slices.DeleteFunc(b.spans, func(s span) bool { return s.last < oldest })
}

// appendLine adds b, unless it is empty, to the text of a cursor's file.
func (b *backlog) appendLine(text []byte) []byte {
	if len(b.spans) == 0 {
		return text
	}
	text = fmt.Appendf(text, "%s %s", backlogMark, b.keys)
	if b.overflowed {
		text = fmt.Appendf(text, " %s=%d", rewindMark, b.behind)
	} else if b.behind != 0 {
		text = fmt.Appendf(text, " %s=%d", behindMark, b.behind)
	}
	for _, s := range b.spans {
		text = fmt.Appendf(text, " %d-%d", s.first, s.last)
		if s.isSeries() {
			text = fmt.Appendf(text, "@%v", s.series)
		}
	}
	return append(text, '\n')
}

// parseBacklog reads the fields that follow backlogMark.
func parseBacklog(fields []string) (backlog, error) {
	if len(fields) < 2 {
		return backlog{}, errors.New("it should have a digest and cursors after " + backlogMark)
	}
	b := backlog{keys: fields[0]}
	for _, field := range fields[1:] {
		if mark, number, ok := strings.Cut(field, "="); ok {
			behind, err := strconv.ParseUint(number, 10, 64)
			if err != nil || behind == 0 || mark != behindMark && mark != rewindMark {
				return backlog{}, fmt.Errorf("%.60q is not a range of cursors", field)
			}
			b.behind, b.overflowed = behind, mark == rewindMark
			continue
		}
		cursors, seriesText, isSeries := strings.Cut(field, "@")
		firstText, lastText, _ := strings.Cut(cursors, "-")
		first, firstErr := strconv.ParseUint(firstText, 10, 64)
		last, lastErr := strconv.ParseUint(lastText, 10, 64)
		series, seriesErr := hex.DecodeString(seriesText)
		if errors.Join(firstErr, lastErr, seriesErr) != nil || first == 0 || first > last || isSeries && len(series) != len(abe.SeriesID{}) {
			return backlog{}, fmt.Errorf("%.60q is not a range of cursors", field)
		}
		s := span{first: first, last: last}
		copy(s.series[:], series)
		b.spans = append(b.spans, s)
	}
	return b, nil
}

// digestOf identifies a list of keys, and reveals nothing of them.
func digestOf(keys []abe.UserKey) (string, error) {
	digest := sha256.New()
	digest.Write([]byte("tarn cursor keys"))
	for _, key := range keys {
		data, err := abe.MarshalKey(key)
		if err != nil {
			return "", err
		}
		digest.Write(data)
	}
	return hex.EncodeToString(digest.Sum(nil)[:8]), nil
}
