package admission

import (
	"context"
	"sync/atomic"

	"github.com/tarn/tarn/coap/internal/messaging"
)

// A job is an unauthenticated request on its way through a worker.
type job struct {
	in      *messaging.Request
	digest  uint64
	address string
	account *account
	reply   *reply
	served  chan struct{} // if set, it is closed afterwards
	// follows is the digest of an earlier request, if this one shows that its answer arrived.
	follows uint64
}

// memory counts the datagram and its decoded options.
func (j *job) memory() int64 { return int64(512 + j.in.Size() + 32*cap(j.in.Options)) }

// A queue holds the jobs that wait for a worker. Those that may go on with a
// handshake come before those that start one, so that under load some finish.
type queue struct {
	ongoing, opening chan *job
	bytes            atomic.Int64 // of the jobs that wait or are being served
	maxBytes         int64
}

// queueLength keeps the wait in a full queue well below a retransmission timeout.
const queueLength = 512

func (q *queue) setUp(maxBytes int) {
	q.ongoing, q.opening, q.maxBytes = make(chan *job, queueLength), make(chan *job, queueLength), int64(maxBytes)
}

func (q *queue) len() int { return len(q.ongoing) + len(q.opening) }

// push reports false if there is no room.
func (q *queue) push(j *job, ongoing bool) bool {
	line := q.opening
	if ongoing {
		line = q.ongoing
	}
	if q.bytes.Add(j.memory()) <= q.maxBytes {
		select {
		case line <- j:
			return true
		default:
		}
	}
	q.bytes.Add(-j.memory())
	return false
}

// pop waits for a job. It returns nil when ctx ends.
func (q *queue) pop(ctx context.Context) *job {
	select {
	case j := <-q.ongoing:
		return j
	default:
	}
	select {
	case j := <-q.ongoing:
		return j
	case j := <-q.opening:
		return j
	case <-ctx.Done():
		return nil
	}
}

// done frees the room of a job that has been served.
func (q *queue) done(j *job) {
	q.bytes.Add(-j.memory())
	if j.served != nil {
		close(j.served)
	}
}
