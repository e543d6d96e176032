// Package resource holds the names that a gateway shares with its clients in other
// packages, of which sensor cannot import it.
package resource

// Objects is the first segment of the path of every object and collection.
const Objects = "objects"

// The query arguments of a post to a collection.
const (
	QueryID      = "id"      // of an entry
	QueryReading = "reading" // in place of the ID of a series' reading
)

// QueryBy narrows a listing to a writer: a fingerprint in hexadecimal, or Self for the peer that asks.
const (
	QueryBy = "by"
	Self    = "self"
)

// HeaderTries bounds how often one reading's header is posted, should something
// keep deleting the collection.
const HeaderTries = 3
