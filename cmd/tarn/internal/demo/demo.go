// Package demo tells Tarn's whole story on loopback, and checks each step.
package demo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store"
)

const (
	reading = "pulse 72, oxygen 98%"
	target  = "/objects/vitals"
)

// A story is one run of the demonstration.
type story struct {
	out     io.Writer
	profile edhoc.Profile

	keys    map[string]*cred.Key // of each device
	gateway *edhoc.Endpoint
	trusted *cred.Set // by the devices
	url     string
	leaked  atomic.Bool // a datagram showed the sealed object
	cast    *cast
	sealed  []byte
}

// Run has a sensor send a sealed reading through a gateway to two readers, of
// whom one may open it, and narrates that to w. It returns an error if any step
// turns out otherwise.
func Run(ctx context.Context, w io.Writer, profile edhoc.Profile, scheme abe.Scheme) (err error) {
	began := time.Now()
	s := &story{out: w, profile: profile}
	if err := s.makeKeys(scheme); err != nil {
		return fmt.Errorf("making keys: %w", err)
	}
	if err := s.seal(); err != nil {
		return fmt.Errorf("sealing: %w", err)
	}
	stop, err := s.startGateway()
	if err != nil {
		return fmt.Errorf("starting the gateway: %w", err)
	}
	defer func() { err = errors.Join(err, stop()) }()

	if err := s.send(ctx); err != nil {
		return fmt.Errorf("sensor: %w", err)
	}
	s.printf("\n4. Two readers fetch it, each over a session of its own\n")
	if err := s.read(ctx, "medic", s.cast.medic, nil); err != nil {
		return fmt.Errorf("medic: %w", err)
	}
	if err := s.read(ctx, "pilot", s.cast.pilot, abe.ErrAccess); err != nil {
		return fmt.Errorf("pilot: %w", err)
	}
	if s.leaked.Load() {
		return errors.New("a datagram carried the object unprotected")
	}
	s.printf("\nDone in %d ms. The gateway held no key that opens the reading.\n", time.Since(began).Milliseconds())
	return nil
}

func (s *story) printf(format string, args ...any) { fmt.Fprintf(s.out, format, args...) }

func (s *story) makeKeys(scheme abe.Scheme) (err error) {
	if err := s.makeIdentities("sensor", "medic", "pilot"); err != nil {
		return err
	}
	s.cast, err = newCast(scheme)
	if err != nil {
		return err
	}
	info := s.cast.public[0].Info()
	s.printf("1. Keys, made in memory for this run\n")
	s.printf("   sessions  %v: EDHOC method %d, cipher suite %d (%v)\n", s.profile, s.profile.Method.ID, s.profile.Suite.ID, s.profile.Protection())
	s.printf("   objects   %v (%s)\n", info.Scheme, info.Protection())
	s.printf("   medic     holds %v\n", s.cast.medic.holds)
	s.printf("   pilot     holds %v\n", s.cast.pilot.holds)
	return nil
}

// makeIdentities gives the gateway and each device a key with a one-byte kid.
func (s *story) makeIdentities(devices ...string) (err error) {
	s.keys = map[string]*cred.Key{}
	var config edhoc.Config
	var known []*cred.Credential
	for i, name := range devices {
		kid := []byte{byte(1 + i)}
		if s.profile.UsesPSK() {
			var shared *cred.Key
			s.keys[name], shared, err = s.profile.GeneratePSK(name, "gateway", kid)
			config.Keys = append(config.Keys, shared)
		} else {
			s.keys[name], err = s.profile.GenerateKey(edhoc.Initiator, name, kid)
			if err == nil {
				known = append(known, s.keys[name].Credential())
			}
		}
		if err != nil {
			return err
		}
	}
	s.trusted = new(cred.Set)
	if !s.profile.UsesPSK() {
		key, err := s.profile.GenerateKey(edhoc.Responder, "gateway", []byte{0})
		if err != nil {
			return err
		}
		s.trusted, err = cred.NewSet(key.Credential())
		if err != nil {
			return err
		}
		config.Keys = []*cred.Key{key}
	}
	config.Trust, err = cred.NewSet(known...)
	if err != nil {
		return err
	}
	config.Profiles = []edhoc.Profile{s.profile}
	s.gateway, err = edhoc.NewEndpoint(config)
	return err
}

func (s *story) seal() (err error) {
	s.sealed, err = abe.SealBytes([]byte(reading), s.cast.to, s.cast.public...)
	if err != nil {
		return err
	}
	if bytes.Contains(s.sealed, []byte(reading)) {
		return errors.New("the sealed object shows the reading")
	}
	s.printf("\n2. The sensor seals %q to %v\n", reading, s.cast.to)
	s.printf("   %-32s%6d bytes\n", "reading", len(reading))
	s.printf("   %-32s%6d bytes\n", "sealed object", len(s.sealed))
	return nil
}

func (s *story) startGateway() (stop func() error, err error) {
	dir, err := os.MkdirTemp("", "tarn-demo-")
	if err != nil {
		return nil, err
	}
	objects, err := store.OpenObjects(dir)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, objects.Close(), os.RemoveAll(dir))
	}
	s.url = "coap://" + socket.LocalAddr().String()
	server := &coap.Server{EDHOC: s.gateway, Handler: &gateway.Objects{Store: objects}, Trace: &coap.Trace{
		Datagram: func(d coap.Datagram) {
			if bytes.Contains(d.Data, s.sealed[len(s.sealed)-16:]) {
				s.leaked.Store(true)
			}
		},
	}}
	served := make(chan error, 1)
	go func() { served <- server.Serve(socket) }()
	return func() error {
		err := server.Close()
		if failure := <-served; !errors.Is(failure, coap.ErrServerClosed) {
			err = failure
		}
		return errors.Join(err, objects.Close(), os.RemoveAll(dir))
	}, nil
}

func (s *story) client(device string, trace *coap.Trace) (*coap.Client, error) {
	endpoint, err := edhoc.NewEndpoint(edhoc.Config{
		Keys: []*cred.Key{s.keys[device]}, Trust: s.trusted, Peer: "gateway", Profiles: []edhoc.Profile{s.profile},
	})
	return &coap.Client{Servers: []string{s.url}, EDHOC: endpoint, Trace: trace}, err
}

func (s *story) send(ctx context.Context) (err error) {
	s.printf("\n3. The sensor sends it to the gateway at %s\n", s.url)
	var mu sync.Mutex // guards total and the output
	total := 0
	client, err := s.client("sensor", &coap.Trace{EDHOC: func(m coap.EDHOCMessage) {
		mu.Lock()
		defer mu.Unlock()
		arrow := "<-"
		if m.Sent {
			arrow = "->"
		}
		total += len(m.Data)
		s.printf("   message_%d  sensor %s gateway    %6d bytes\n", m.Number, arrow, len(m.Data))
	}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	resp, err := client.Put(ctx, target, bytes.NewReader(s.sealed))
	if err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	s.printf("   %-32s%6d bytes\n", "handshake", total)
	s.printf("   PUT %s under OSCORE: %v\n", target, resp.Code)
	return resp.Err()
}

// read has a reader fetch the object and try its key, which must give want.
func (s *story) read(ctx context.Context, name string, r reader, want error) (err error) {
	client, err := s.client(name, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	resp, err := client.Get(ctx, target)
	if err == nil {
		err = resp.Err()
	}
	if err != nil {
		return err
	}
	object, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	switch content, err := abe.OpenBytes(object, r.keys...); {
	case !bytes.Equal(object, s.sealed):
		return errors.New("fetched something other than what the sensor sent")
	case !errors.Is(err, want):
		return cmp.Or(err, errors.New("opened an object that was not for them"))
	case err != nil:
		s.printf("   %s is refused: %v\n", name, abe.ErrAccess)
	case string(content) != reading:
		return errors.New("opened something other than the reading")
	default:
		s.printf("   %s opens it: %q\n", name, content)
	}
	return nil
}
