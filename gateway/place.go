package gateway

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
)

// A Place is how far a reader has come in a [Feed]. The zero Place is its start.
type Place struct {
	// Cursor is that of the last entry read or, under a prefix, of the last change.
	Cursor uint64
	// Check is text that comes with the cursor, or empty if it is not known. It shows if
	// the cursor means something else now, as when a store's files were rolled back.
	Check string
}

// Place returns the place of a reader that has read e.
func (e Entry) Place() Place {
	sum := sha256.Sum256(appendEntry(nil, e))
	return Place{Cursor: e.Cursor, Check: base64.RawURLEncoding.EncodeToString(sum[:9])}
}

// contradicts reports that an entry has the cursor of p, but is not the one that was read.
func (p Place) contradicts(entry Place) bool {
	return p.Check != "" && entry.Cursor == p.Cursor && entry != p
}

// validCheck keeps what a peer calls a check fit for a query and for a line of a file.
func validCheck(check string) bool {
	const allowed = "-._0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	return len(check) <= maxCheckSize && strings.Trim(check, allowed) == ""
}

const maxCheckSize = 64

// place returns c as a Place: its sequence, and a check that has the rest. changed is
// the time of the change at c, or zero.
func (c FeedCursor) place(changed time.Time) Place {
	return Place{c.At.Sequence, fmt.Sprintf("%x.%x.%x.%s", c.At.Feed, c.Earlier.Feed, c.Earlier.Sequence, stampOf(changed))}
}

// parseFeedPlace reverses [FeedCursor.place]. Without a check the feed is 0.
func parseFeedPlace(p Place) (c FeedCursor, stamp string, _ error) {
	c.At.Sequence = p.Cursor
	if p.Check == "" {
		return c, "", nil
	}
	_, err := fmt.Sscanf(p.Check, "%x.%x.%x.", &c.At.Feed, &c.Earlier.Feed, &c.Earlier.Sequence)
	stamp, ok := strings.CutPrefix(p.Check, c.place(time.Time{}).Check)
	if err != nil || !ok {
		return FeedCursor{}, "", errBadPlace
	}
	return c, stamp, nil
}

// stampOf tells a change from another that had its mark, and shows nothing of its name.
func stampOf(changed time.Time) string {
	if changed.IsZero() {
		return ""
	}
	return fmt.Sprintf("%x", changed.UnixMilli()&0xffffff)
}

// continues reports that a store went on from an earlier cursor, and did not start again.
func (c FeedCursor) continues(earlier FeedCursor) bool {
	return c.At.Feed == earlier.At.Feed && c.At.Sequence >= earlier.At.Sequence
}
