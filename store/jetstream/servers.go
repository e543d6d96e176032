package jetstream

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// varzSubject has every server describe itself. It belongs to the system account, so
	// it is answered only if that exports it to the gateways' account.
	varzSubject  = "$SYS.REQ.SERVER.PING.VARZ"
	varzPatience = time.Second
)

// ErrUnsynced reports a server that acknowledges writes before they are on disk.
var ErrUnsynced = errors.New(`it acknowledges writes before they are on disk; give it "sync_interval: always"`)

// usable returns how much of a server's limit the stream may take. A cluster whose servers
// reach their limit elects no leader, so nothing can be purged.
func usable(limit int64) int64 { return limit - limit/8 }

// askServers learns what it can from the servers that hold the stream: whether they sync,
// and how much they can store.
func (s *Objects) askServers(info *natsjs.StreamInfo, acceptUnsynced bool) error {
	holders := []string{s.conn.ConnectedServerName()}
	if c := info.Cluster; c != nil && c.Leader != "" {
		holders = []string{c.Leader}
		for _, replica := range c.Replicas {
			holders = append(holders, replica.Name)
		}
	}
	inbox, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // it fails only once the connection is gone
	if err := s.conn.PublishRequest(varzSubject, inbox.Subject, nil); err != nil {
		return err
	}
	for len(holders) > 0 {
		reply, err := inbox.NextMsg(varzPatience)
		if err != nil {
			return nil // the rest do not say
		}
		var varz struct {
			Server struct{ Name string }
			Data   struct {
				JetStream struct {
					Config *struct {
						SyncAlways bool  `json:"sync_always"`
						MaxStorage int64 `json:"max_storage"`
					}
				}
			}
		}
		if json.Unmarshal(reply.Data, &varz) != nil || !slices.Contains(holders, varz.Server.Name) {
			continue
		}
		config := varz.Data.JetStream.Config
		if config != nil && !config.SyncAlways && !acceptUnsynced {
			return fmt.Errorf("the server %q: %w", varz.Server.Name, ErrUnsynced)
		}
		if config != nil && config.MaxStorage > 0 {
			limit := usable(config.MaxStorage)
			s.serverLimit = min(cmp.Or(s.serverLimit, limit), limit)
		}
		holders = slices.DeleteFunc(holders, func(name string) bool { return name == varz.Server.Name })
	}
	return nil
}
