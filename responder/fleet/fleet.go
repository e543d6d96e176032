// Package fleet lets responders share their objects through NATS JetStream.
// A program that imports it sets one field, after which its configuration may
// have objects = "nats://...":
//
//	config.Connector = fleet.Connector{}
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tarn/tarn/responder"
	"github.com/tarn/tarn/store/jetstream"
)

// Connector is the value for responder.Storage's field of that name.
type Connector struct{}

// Check implements [responder.Connector].
func (Connector) Check(s responder.Storage) error {
	_, err := files(s.NATS).options()
	return err
}

// options reads the files that n names, to find a fault before connecting.
func (n files) options() (nats.Options, error) {
	options := nats.GetDefaultOptions()
	options.Name = "tarn"
	options.MaxReconnect, options.ReconnectWait, options.IgnoreAuthErrorAbort = -1, 250*time.Millisecond, true
	options.ReconnectBufSize = -1 // fail a write at once, rather than send it late
	options.PingInterval = 5 * time.Second

	// The files are read again for each connection, so they can be renewed in place.
	if n.Credentials != "" {
		options.UserJWT, options.SignatureCB = n.userJWT, n.sign
		if _, err := n.sign(nil); err != nil {
			return options, err
		}
	}
	var certificate nats.TLSCertHandler
	var roots nats.RootCAsHandler
	if n.Certificate != "" {
		certificate = n.certificate
	}
	if n.CA != "" {
		roots = n.roots
	}
	if certificate == nil && roots == nil {
		return options, nil
	}
	err := nats.ClientTLSConfig(certificate, roots)(&options)
	return options, err
}

// A natsStore owns its connection.
type natsStore struct {
	*jetstream.Objects
	conn *nats.Conn
}

func (s natsStore) Close() error {
	defer s.conn.Close()
	return s.Objects.Close()
}

// witnessIn returns no path if there is no state folder, as a restore needs none.
func witnessIn(state string) string {
	if _, err := os.Stat(state); err != nil {
		return ""
	}
	return filepath.Join(state, "stream.witness")
}

// Connect implements [responder.Connector].
func (Connector) Connect(ctx context.Context, s responder.Storage, create bool, log *slog.Logger) (responder.Store, error) {
	options, err := files(s.NATS).options()
	if err != nil {
		return nil, err
	}
	options.Servers = strings.Split(strings.ReplaceAll(s.Objects, " ", ""), ",")
	options.NoCallbacksAfterClientClose = true
	options.DisconnectedErrCB = func(_ *nats.Conn, err error) { log.Warn("lost NATS", "error", err) }
	options.ReconnectedCB = func(c *nats.Conn) { log.Info("reached NATS again", "server", c.ConnectedUrlRedacted()) }
	options.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS reports an error", "error", err) }
	conn, err := options.Connect()
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the servers of --objects: %w", err)
	}
	objects, err := jetstream.Open(ctx, conn, jetstream.Config{
		Stream: s.NATS.Stream, Replicas: s.NATS.Replicas, Timeout: s.NATS.Timeout, MustExist: !create, AcceptUnsynced: s.NATS.AcceptUnsynced || !create,
		Witness: witnessIn(s.State),
	})
	if errors.Is(err, jetstream.ErrUnsynced) {
		err = fmt.Errorf("%w, or set accept-unsynced under [nats]", err)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	if create && !objects.Bounded() {
		log.Warn("the room in NATS could not be measured, so one device can fill it for all; give the stream a max_bytes")
	}
	return natsStore{objects, conn}, nil
}
