package record

import "github.com/tarn/tarn/gateway"

// Resume returns where a reader goes on in a feed whose latest change is at end.
func Resume(after gateway.FeedCursor, end gateway.Mark) gateway.FeedCursor {
	start := gateway.FeedCursor{At: gateway.Mark{Feed: end.Feed}}
	switch {
	case after.At.Feed != end.Feed:
		start.Earlier = after.At
	case after.At.Sequence <= end.Sequence:
		return after
	}
	return start // also for a store that was rolled back, and will use those marks again
}

// Seen reports whether a reader has had a restored change, in the store that it came from.
func Seen(c gateway.FeedCursor, origin gateway.Mark) bool {
	return origin.Feed != 0 && origin.Feed == c.Earlier.Feed && origin.Sequence <= c.Earlier.Sequence
}

// Written returns the change that wrote o.
func Written(o gateway.Object) gateway.Change {
	return gateway.Change{Kind: gateway.ObjectWritten, Name: o.Name, Writer: o.WriterOf(0), Time: o.Modified, Object: o}
}

// Added returns the change that added e to a collection.
func Added(name string, e gateway.Entry) gateway.Change {
	return gateway.Change{Kind: gateway.EntryAdded, Name: name, Writer: e.Writer, Time: e.Added, Entry: e}
}
