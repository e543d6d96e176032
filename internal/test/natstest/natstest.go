//go:build nats

// Package natstest runs real NATS servers inside a test, on loopback.
//
// The server is slow to compile, so this package and every test that uses it
// are behind the build tag "nats".
package natstest

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const patience = time.Minute

// Single starts one JetStream server, after configure has had its say.
func Single(tb testing.TB, configure ...func(*server.Options)) *server.Server {
	tb.Helper()
	options := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: tb.TempDir()}
	for _, f := range configure {
		f(options)
	}
	return start(tb, options)
}

// Cluster starts three nodes from the configuration that the project ships,
// found under root, and waits until they have a leader.
func Cluster(tb testing.TB, root string, configure ...func(*server.Options)) []*server.Server {
	tb.Helper()
	reserve := func() net.Listener {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			tb.Fatal(err)
		}
		return l
	}
	// Each node must know the others' ports before any starts.
	forRoutes := []net.Listener{reserve(), reserve(), reserve()}
	var routes []string
	for _, l := range forRoutes {
		routes = append(routes, strconv.Quote("nats://"+l.Addr().String()))
	}
	var nodes []*server.Server
	for i, forRoute := range forRoutes {
		forClients := reserve() // Left to the system, it could be the port that has just been freed for routes.
		tb.Setenv("NODE_NAME", fmt.Sprint("nats-", i))
		tb.Setenv("CLIENT_ADDRESS", strconv.Quote(forClients.Addr().String()))
		tb.Setenv("STORE_DIR", strconv.Quote(tb.TempDir()))
		tb.Setenv("CLUSTER_ADDRESS", strconv.Quote(forRoute.Addr().String()))
		tb.Setenv("ROUTES", "["+strings.Join(routes, ", ")+"]")
		options, err := server.ProcessConfigFile(filepath.Join(root, "examples", "fleet", "nats.conf"))
		if err != nil {
			tb.Fatal(err)
		}
		if !options.SyncAlways {
			tb.Fatal("the shipped configuration acknowledges writes before they are on disk")
		}
		for _, f := range configure {
			f(options)
		}
		_, _ = forRoute.Close(), forClients.Close() // a failure shows when the node cannot listen
		nodes = append(nodes, start(tb, options))
	}
	for deadline := time.Now().Add(patience); !slices.ContainsFunc(nodes, leadsAll); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatal("the cluster elected no leader")
		}
	}
	return nodes
}

func leadsAll(node *server.Server) bool { return len(node.JetStreamClusterPeers()) == 3 }

func start(tb testing.TB, options *server.Options) *server.Server {
	tb.Helper()
	options.NoLog, options.NoSigs = true, true
	node, err := server.NewServer(options)
	if err != nil {
		tb.Fatal(err)
	}
	node.Start()
	tb.Cleanup(func() {
		node.Shutdown()
		node.WaitForShutdown()
	})
	if !node.ReadyForConnections(patience) {
		tb.Fatal("the NATS server did not start")
	}
	return node
}

// Connect returns a connection that ends with the test.
func Connect(tb testing.TB, node *server.Server) *nats.Conn {
	tb.Helper()
	conn, err := nats.Connect(node.ClientURL(), nats.Timeout(patience))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(conn.Close)
	return conn
}
