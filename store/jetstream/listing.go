package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// A subjectPage is part of the sorted subjects that matched at one moment.
type subjectPage struct {
	subjects []string
	total    int
}

// matching returns in order the subjects that match a filter and hold a
// message. It misses none that does so from start to end.
func (s *Objects) matching(ctx context.Context, filter string) ([]string, error) {
	return joinPages(func(offset int) (page subjectPage, err error) {
		// The server sorts every match for each page, which takes longer than a read.
		err = s.retryEvery(ctx, max(attemptTimeout, s.timeout*2/3), s.witnessed(func(ctx context.Context) (err error) {
			page, err = s.subjectsFrom(ctx, filter, offset)
			return err
		}))
		return page, err
	})
}

// joinPages reads a list that may change between its pages. NATS pages by
// position, 100,000 subjects at a time, so pages must overlap to show that none
// slid past. The loop in nats.go's Stream.Info skips a subject when an earlier
// one goes, and never ends when an earlier one comes.
func joinPages(fetch func(offset int) (subjectPage, error)) (found []string, _ error) {
	for offset, last := 0, ""; ; {
		page, err := fetch(offset)
		if err != nil {
			return nil, err
		}
		if offset > 0 && (len(page.subjects) == 0 || page.subjects[0] > last) {
			offset /= 2
			continue
		}
		for _, subject := range page.subjects {
			if subject > last {
				found, last = append(found, subject), subject
			}
		}
		size := len(page.subjects)
		if size == 0 || offset+size >= page.total {
			return found, nil
		}
		offset += size * 9 / 10
	}
}

func (s *Objects) subjectsFrom(ctx context.Context, filter string, offset int) (subjectPage, error) {
	info, err := s.info(ctx, filter, offset)
	return subjectPage{slices.Sorted(maps.Keys(info.State.Subjects)), info.Total}, err
}

type streamInfo struct {
	Error   *natsjs.APIError    `json:"error"`
	Total   int                 `json:"total"`
	Config  natsjs.StreamConfig `json:"config"`
	State   natsjs.StreamState  `json:"state"`
	Cluster *natsjs.ClusterInfo `json:"cluster"`
}

// info describes the stream, with a page of the subjects that match filter unless that is empty.
func (s *Objects) info(ctx context.Context, filter string, offset int) (info streamInfo, _ error) {
	request, err := json.Marshal(struct {
		Filter string `json:"subjects_filter,omitempty"`
		Offset int    `json:"offset"`
	}{filter, offset})
	if err != nil {
		return info, err
	}
	reply, err := s.requestLarge(ctx, natsjs.DefaultAPIPrefix+"STREAM.INFO."+s.config.Name, request)
	if err != nil {
		return info, err
	}
	switch err := json.Unmarshal(reply.Data, &info); {
	case err != nil:
		return info, err
	case info.Error != nil:
		return info, info.Error
	case info.Cluster != nil && info.Cluster.Leader == "":
		return info, errors.New("the stream has no leader") // and a follower may be behind
	}
	return info, nil
}

// requestLarge makes a request whose answer may pass the 64 MB at which the
// connection's shared inbox drops messages.
func (s *Objects) requestLarge(ctx context.Context, subject string, request []byte) (*nats.Msg, error) {
	inbox, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // it fails only once the connection is gone
	if err := errors.Join(inbox.SetPendingLimits(-1, -1), s.conn.PublishRequest(subject, inbox.Subject, request)); err != nil {
		return nil, err
	}
	return inbox.NextMsgWithContext(ctx)
}
