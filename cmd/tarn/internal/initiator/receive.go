package initiator

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/feed"
)

// An Output is where received content goes.
type Output interface {
	// Replace leaves a file as it was unless write succeeds.
	Replace(write func(io.Writer) error) error
	// Append adds to a file as write goes on.
	Append(write func(io.Writer) error) error
	// IsStream reports that Replace can only add to what was written before.
	IsStream() bool
	// Destination returns the file that Replace puts in place, and its permissions.
	Destination() (string, fs.FileMode, error)
}

// An UnsealedError is an Opener's error for content that does not even look sealed.
type UnsealedError struct{ error }

func (e *UnsealedError) Unwrap() error { return e.error }

// A Reception says what to do with what a responder sends.
type Reception struct {
	Out Output
	// Opener is nil to write content as it is.
	Opener *sealing.Opener
	// RefreshedKeys, if set, is asked when the Opener's keys do not open an entry, and for each
	// version of an object. It returns the keys to use from then on, or none if they have not changed.
	RefreshedKeys feed.KeySource
	// After is the cursor after which to read a collection, unless CursorFile has a later one.
	After      uint64
	CursorFile string
	// Count is the most entries or versions to write, or 0 for no limit.
	Count int
	// MaxObject is the size of the largest object to take from a feed, or 0 for the default.
	MaxObject int64
	// JSON writes each entry or version with its facts.
	JSON bool
	// To, if set, gets an observer's readings in place of Out.
	To feed.Sink
	// Progress, if set, is told how much of a fetched object has come.
	Progress func(done, total int64)
}

// A receiver is a Reception under way.
type receiver struct {
	Reception
	conn      *Conn
	entries   *entryCopy // nil unless the target is a name on a gateway
	name      string     // what a required signature must bind
	described string     // the protection that the user was last told of
}

var (
	errIsCollection = errors.New("the name is a collection")
	errNoCursor     = errors.New("--after and --cursor are for a collection or a prefix, and this is neither")
	errNoFeed       = errors.New("--json and --to are for a name or a prefix under /objects, without a query")
)

func (c *Conn) newReceiver(reception Reception, live bool) (_ *receiver, err error) {
	r := &receiver{Reception: reception, conn: c, name: c.objectName()}
	if c.Collection() != nil {
		r.entries, err = r.newEntryCopy(live)
	} else if r.needsFacts() {
		err = fmt.Errorf("%s: %w", c.Target, errNoFeed)
	}
	return r, err
}

func (r *Reception) hasCursor() bool { return r.After != 0 || r.CursorFile != "" }

// needsFacts reports that even an object is to be read as a feed.
func (r *Reception) needsFacts() bool { return r.JSON || r.To != nil }

// Fetch writes the target: an object as it is, or the entries of a collection or the
// links of a listing, one to a line. With a cursor, a prefix is a feed and no listing.
// The download of a gateway's object to a file goes
// on where an earlier one stopped.
func (c *Conn) Fetch(ctx context.Context, reception Reception) error {
	r, err := c.newReceiver(reception, false)
	if err != nil {
		return err
	}
	if r.needsFacts() || c.isPrefix() && r.hasCursor() {
		return r.entries.get(ctx)
	}
	resumption, err := r.newResumption()
	if err != nil {
		return err
	}
	defer resumption.close()
	resp, err := resumption.get(ctx)
	if err != nil {
		return err
	}
	if resumption.part != nil {
		if err := resumption.finish(resp); err != nil {
			return fmt.Errorf("%s: %w", c.Target, err)
		}
		return nil
	}
	if r.kindOf(resp) == gateway.KindCollection {
		return r.entries.get(ctx)
	}
	return r.Out.Replace(func(w io.Writer) error { return r.copyResponse(w, resp) })
}

func (r *receiver) copyResponse(w io.Writer, resp *coap.Response) (err error) {
	switch kind := r.kindOf(resp); {
	case r.hasCursor():
		err = errNoCursor
	case kind == gateway.KindListing && r.Opener == nil:
		err = copyLinks(w, resp.Body)
	default:
		err = r.copyObject(w, resp.Body)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.conn.Target, err)
	}
	return nil
}

// Follow writes each version of an object, each entry of a collection, or all under a
// prefix, until it has written Count of them or ctx is cancelled. Neither is an error.
func (c *Conn) Follow(ctx context.Context, reception Reception) error {
	r, err := c.newReceiver(reception, true)
	if err != nil {
		return err
	}
	if r.needsFacts() || c.isPrefix() {
		err = r.entries.follow(ctx)
	} else if err = r.observe(ctx); errors.Is(err, errIsCollection) {
		err = r.entries.follow(ctx)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// observe writes each version of an object.
func (r *receiver) observe(ctx context.Context) error {
	c := r.conn
	req, written := c.newRequest(ctx, coap.GET), 0
	if c.Collection() != nil {
		req.Query = []string{gateway.QueryWait}
	}
	for resp, err := range c.Observe(req) {
		if err == nil {
			err = resp.Err()
		}
		if err != nil {
			return err
		}
		switch r.kindOf(resp) {
		case gateway.KindCollection:
			return errIsCollection
		case gateway.KindAbsent:
			c.remarkf("nothing is at %s; waiting", c.Target)
			continue
		}
		if r.hasCursor() {
			return fmt.Errorf("%s: %w", c.Target, errNoCursor)
		}
		version, err := r.refreshFor(ctx, resp.Body)
		if err != nil {
			return err
		}
		err = r.Out.Replace(func(w io.Writer) error { return r.copyVersion(w, version) })
		switch _, failedMidway := errors.AsType[*coap.StatusError](err); {
		case failedMidway || errors.Is(err, coap.ErrChanged) || errors.Is(err, coap.ErrUnreachable):
			c.remarkf("a version of %s was cut short: %v", c.Target, err)
		case err != nil:
			return fmt.Errorf("%s: %w", c.Target, err)
		default:
			if written++; written == r.Count {
				return nil
			}
		}
	}
	return fmt.Errorf("%s cannot be observed, or no longer", c.Target)
}

// kindOf takes whatever is not a gateway's own resource for a plain object.
func (r *receiver) kindOf(resp *coap.Response) gateway.Kind {
	if kind := gateway.KindOf(resp); r.conn.Collection() != nil || kind == gateway.KindListing {
		return kind
	}
	return gateway.KindObject
}

// copyVersion ends a version with a newline where another may follow it.
func (r *receiver) copyVersion(dst io.Writer, src io.Reader) error {
	if !r.Out.IsStream() {
		return r.copyObject(dst, src)
	}
	lines := &lineWriter{w: dst}
	err := r.copyObject(lines, src)
	if err == nil || lines.begun {
		err = cmp.Or(err, lines.endLine())
	}
	return err
}

// copyObject writes the content of one object.
func (r *receiver) copyObject(dst io.Writer, src io.Reader) error {
	if r.Opener == nil {
		_, err := io.Copy(dst, src)
		return err
	}
	buffered := bufio.NewReader(src)
	start, peekErr := buffered.Peek(8)
	if peekErr != nil && peekErr != io.EOF {
		return peekErr
	}
	_, sealed := abe.KindOf(start)
	opener := *r.Opener
	opener.Name = r.name
	description, err := opener.Object(dst, buffered)
	if err == nil {
		r.describe(description)
	} else if !sealed {
		return &UnsealedError{err}
	}
	return err
}

func (r *receiver) describe(protection string) {
	if protection != r.described {
		r.conn.remarkf("opened: %s", protection)
		r.described = protection
	}
}
