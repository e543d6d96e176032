package downlink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway/internal/resource"
)

// An end says whether the peer that lists a queue writes its commands or its acknowledgements.
type end int

const (
	atBackend end = iota
	atDevice
)

// A listing is what counts in a queue.
type listing struct {
	commands, acks []object          // oldest first
	ackOf          map[string]object // by the key of its command
}

// An object is a command or an acknowledgement, as it is listed.
type object struct {
	target, etag string
	time         time.Time
	rank         int64  // the time in microseconds, unless a command's name has a greater number
	sequence     uint64 // orders objects of the same rank

	id     string // of the command
	key    string // the last segment of the command's name
	failed bool   // of an acknowledgement
}

func (l listing) unacknowledged() []object {
	return slices.DeleteFunc(slices.Clone(l.commands), func(o object) bool {
		_, acknowledged := l.ackOf[o.key]
		return acknowledged
	})
}

// nextRank returns the rank that puts a new command after those that are listed.
func (l listing) nextRank() int64 {
	if len(l.commands) == 0 {
		return 0
	}
	return l.commands[len(l.commands)-1].rank + 1
}

// parseListing reads a gateway's links (RFC 6690), whose targets have no comma or semicolon.
// It passes over other names, and those that the wrong end wrote.
func parseListing(links, prefix string, at end, others []cred.Fingerprint) (listing, error) {
	l := listing{ackOf: map[string]object{}}
	for link := range strings.FieldsFuncSeq(links, func(r rune) bool { return r == ',' }) {
		o, attributes, err := parseLink(link)
		if err != nil {
			return listing{}, fmt.Errorf("the gateway's listing has a malformed link %.80q: %w", link, err)
		}
		_, isOwn := attributes[resource.Self]
		isTheirs := slices.ContainsFunc(others, func(f cred.Fingerprint) bool { return f.String() == attributes[resource.QueryBy] })
		byBackend, byDevice := isOwn, isTheirs
		if at == atDevice {
			byBackend, byDevice = isTheirs, isOwn
		}

		if parts := partsOf(o.target, prefix+commandsPrefix); byBackend && len(parts) == 3 {
			if rank, err := strconv.ParseInt(parts[1], 10, 63); err == nil {
				o.id, o.key, o.rank = parts[0], strings.Join(parts, "."), max(o.rank, rank)
				l.commands = append(l.commands, o)
			}
		}
		if parts := partsOf(o.target, prefix+acksPrefix); byDevice && len(parts) == 5 {
			o.id, o.key, o.failed = parts[0], strings.Join(parts[:3], "."), parts[3] != done
			l.acks = append(l.acks, o)
		}
	}
	byAge := func(a, b object) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.sequence, b.sequence)) }
	slices.SortFunc(l.commands, byAge)
	slices.SortFunc(l.acks, byAge)
	for _, ack := range l.acks {
		l.ackOf[ack.key] = ack
	}
	return l, nil
}

func parseLink(link string) (_ object, attributes map[string]string, _ error) {
	fields := strings.Split(link, ";")
	attributes = map[string]string{}
	for _, field := range fields[1:] {
		name, value, _ := strings.Cut(field, "=")
		attributes[name] = value
	}
	millis, timeErr := strconv.ParseInt(attributes["time"], 10, 64)
	sequence, sequenceErr := strconv.ParseUint(attributes["seq"], 10, 64)
	o := object{target: strings.Trim(fields[0], "<>"), etag: attributes["etag"], time: time.UnixMilli(millis).UTC(), sequence: sequence}
	o.rank = o.time.UnixMicro()
	return o, attributes, errors.Join(timeErr, sequenceErr)
}

// partsOf returns what the dots in a target separate after prefix, if each has the form of an ID.
func partsOf(target, prefix string) []string {
	name, ok := strings.CutPrefix(target, prefix)
	parts := strings.Split(name, ".")
	if !ok || slices.ContainsFunc(parts, func(part string) bool { return CheckID(part) != nil }) {
		return nil
	}
	return parts
}
