package jetstream

import (
	"encoding/hex"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// subjects is the first token of every subject. Other programs rely on the
// layout, which docs/formats.md describes.
type subjects string

// endOfName follows a name that is not the last thing in its subject. No
// token of a name can be the same.
const endOfName = ".~."

// spareSuffix ends the subject that stands in for one whose message a server cannot read.
const spareSuffix = ".~"

func (s subjects) all() string     { return string(s) + ".>" }
func (s subjects) health() string  { return string(s) + ".health" }
func (s subjects) reserve() string { return string(s) + ".reserve.*" }
func (s subjects) unused() string  { return string(s) + ".unused" }
func (s subjects) lost() string    { return string(s) + ".lost" }
func (s subjects) retired() string { return string(s) + ".retired" }

func (s subjects) reservePart(n int) string { return fmt.Sprintf("%s.reserve.%d", s, n) }

func (s subjects) head(name string) string { return string(s) + ".object." + tokens(name) }

// headsUnder matches at least the names that start with prefix.
func (s subjects) headsUnder(prefix string) string {
	if slash := strings.LastIndexByte(prefix, '/'); slash >= 0 {
		return s.head(prefix[:slash]) + ".>"
	}
	return string(s) + ".object.>"
}

// entriesUnder matches at least the entries of the collections that start with prefix.
func (s subjects) entriesUnder(prefix string) string {
	return string(s) + ".entry." + strings.TrimPrefix(s.headsUnder(prefix), string(s)+".object.")
}

// collectionOf returns the name in the subject of an entry.
func (s subjects) collectionOf(subject string) (name string, ok bool) {
	rest, ok := strings.CutPrefix(subject, string(s)+".entry.")
	rest, _, _ = strings.Cut(rest, endOfName)
	return s.nameOf(string(s) + ".object." + rest), ok
}

func (s subjects) usage(owner gateway.Owner) string { return string(s) + ".usage." + owner.String() }

// bodies starts the subject of every chunk.
func (s subjects) bodies() string { return string(s) + ".body." }

func (s subjects) usages() string { return string(s) + ".usage.>" }

// ownerIn reverses usage.
func (s subjects) ownerIn(subject string) gateway.Owner {
	return gateway.OwnerOf(strings.TrimSuffix(strings.TrimPrefix(subject, string(s)+".usage."), spareSuffix))
}

func (s subjects) damage(name string) string { return string(s) + ".damage." + tokens(name) }
func (s subjects) damages() string           { return string(s) + ".damage.>" }

// damagedName reverses damage.
func (s subjects) damagedName(subject string) (name string, ok bool) {
	rest, ok := strings.CutPrefix(subject, string(s)+".damage.")
	return s.nameOf(string(s) + ".object." + rest), ok
}

func (s subjects) entries(name string) string { return s.under(".entry.", name, "*") }
func (s subjects) ids(name string) string     { return s.under(".id.", name, "*") }

func (s subjects) entry(name string, cursor uint64) string {
	return s.under(".entry.", name, strconv.FormatUint(cursor, 10))
}

func (s subjects) id(name, id string) string {
	return s.under(".id.", name, hex.EncodeToString([]byte(id)))
}

func (s subjects) under(kind, name, last string) string {
	return string(s) + kind + tokens(name) + endOfName + last
}

func (s subjects) chunks(body record.BodyID) string { return fmt.Sprintf("%s.body.%v.*", s, body) }

func (s subjects) chunk(body record.BodyID, index int64) string {
	return fmt.Sprintf("%s.body.%v.%d", s, body, index)
}

func (s subjects) chores() string                { return string(s) + ".chore.*" }
func (s subjects) chore(id record.BodyID) string { return string(s) + ".chore." + id.String() }

// tokens makes a token of each segment of a name, so that wildcards select
// folders. It percent-encodes every byte but letters, digits, - and _, and
// writes an empty segment as a lone %.
func tokens(name string) string {
	var b []byte
	for segment := range strings.SplitSeq(name, "/") {
		if b = append(b, '.'); segment == "" {
			b = append(b, '%')
		}
		for _, c := range []byte(segment) {
			if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
				b = append(b, c)
			} else {
				b = fmt.Appendf(b, "%%%02X", c)
			}
		}
	}
	return string(b[1:])
}

// nameOf reverses head, also for a spare.
func (s subjects) nameOf(subject string) string {
	subject = strings.TrimSuffix(subject, spareSuffix)
	segments := strings.Split(strings.TrimPrefix(subject, string(s)+".object."), ".")
	for i, token := range segments {
		segments[i], _ = url.PathUnescape(token) // a lone % fails, and so becomes empty
	}
	return strings.Join(segments, "/")
}
