package gateway

import (
	"fmt"
	"time"
)

// A Mark is the place of one change in the feed of one store.
type Mark struct {
	Feed     uint32 // tells the store from others; never 0
	Sequence uint64 // rises with each change, not always by one
}

// A FeedCursor is how far a reader has come in [Store.Feed]. The zero FeedCursor is
// the start. It holds across restarts, and in a store that a backup of its own was
// restored into. Anywhere else the reader starts again, so it may get a change twice.
type FeedCursor struct {
	At Mark
	// Earlier is where the reader was in the store that it read before. Changes
	// that were restored from there, up to that mark, are not given to it again.
	Earlier Mark
}

const feedCursorLayout = "%x.%x.%x.%x"

// String returns the cursor as text that is safe in a URL.
func (c FeedCursor) String() string {
	return fmt.Sprintf(feedCursorLayout, c.At.Feed, c.At.Sequence, c.Earlier.Feed, c.Earlier.Sequence)
}

// ParseFeedCursor reverses [FeedCursor.String].
func ParseFeedCursor(text string) (c FeedCursor, err error) {
	_, err = fmt.Sscanf(text, feedCursorLayout, &c.At.Feed, &c.At.Sequence, &c.Earlier.Feed, &c.Earlier.Sequence)
	if err != nil || c.String() != text {
		return FeedCursor{}, fmt.Errorf("%.64q is not the cursor of a feed", text)
	}
	return c, nil
}

// A ChangeKind says what a [Change] did.
type ChangeKind int

// The kinds of change.
const (
	// CaughtUp is no change. It ends a feed, with a cursor past those of other names.
	CaughtUp ChangeKind = iota
	// ObjectWritten is a Put.
	ObjectWritten
	// EntryAdded is one entry of an Append.
	EntryAdded
	// NameRemoved is the deletion or expiry of an object or a whole collection.
	NameRemoved
)

// RemovalPatience is how long a feed keeps a [NameRemoved], at the least.
const RemovalPatience = 10 * time.Minute

// A Change is one item of a feed.
type Change struct {
	Kind ChangeKind
	// Cursor is where to go on from, once this change has been dealt with.
	Cursor FeedCursor
	Name   string
	Writer Owner // for a NameRemoved, who held the name, or zero if that is unknown
	Time   time.Time
	// Object is set for an ObjectWritten. Get opens its body, unless the Version differs by then.
	Object Object
	// Entry is set for an EntryAdded.
	Entry Entry
}
