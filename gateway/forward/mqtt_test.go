package forward

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os/exec"
	"os/user"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// A mosquitto is Debian's broker on a port of loopback.
type mosquitto struct {
	*testing.T
	program, config, address string
	stop                     func()
}

func newMosquitto(t *testing.T, settings ...string) *mosquitto {
	t.Helper()
	program := tier.Program(t, "mosquitto", "mosquitto")
	free := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	must.Succeed(t, free.Close())
	config := fmt.Sprintf("user %s\nlistener %d 127.0.0.1\n%s\n", must.Get(user.Current()).Username, free.Addr().(*net.TCPAddr).Port, strings.Join(settings, "\n"))
	m := &mosquitto{T: t, program: program, config: fileOf(t, config), address: free.Addr().String()}
	m.start()
	return m
}

func (m *mosquitto) start() {
	m.Helper()
	var log bytes.Buffer
	cmd := exec.Command(m.program, "-c", m.config)
	cmd.Stderr = &log
	must.Succeed(m, cmd.Start())
	m.stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // it may have been stopped before
	m.Cleanup(m.stop)
	for range 3000 {
		if conn, err := net.Dial("tcp", m.address); err == nil {
			conn.Close()
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	m.stop()
	m.Fatalf("mosquitto does not listen:\n%s", &log)
}

// subscribe returns all that is published from now on.
func (m *mosquitto) subscribe() <-chan *paho.Publish {
	m.Helper()
	got := make(chan *paho.Publish, 1000)
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(must.Get(net.Dial("tcp", m.address))),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
			got <- p.Packet
			return true, nil
		}},
	})
	must.Get(client.Connect(m.Context(), &paho.Connect{CleanStart: true}))
	must.Get(client.Subscribe(m.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "#", QoS: 1}}}))
	return got
}

func (m *mosquitto) next(got <-chan *paho.Publish) (topic string, r feed.Reading) {
	m.Helper()
	select {
	case p := <-got:
		must.Succeed(m, r.UnmarshalJSON(p.Payload))
		return p.Topic, r
	case <-time.After(time.Minute):
		m.Fatal("no message came")
		return "", r
	}
}

func TestMosquittoGetsAllInOrderAndIsWaitedFor(t *testing.T) {
	m := newMosquitto(t, "allow_anonymous true")
	backend := open(t, "mqtt://"+m.address, Options{})
	for range 2 {
		got := m.subscribe()
		must.Get(backend.Deliver(t.Context(), readings(256)))
		for _, want := range readings(256) {
			if topic, r := m.next(got); topic != "tarn/truck/1" || r.ID != want.ID {
				t.Fatalf("got %s under %s, want %s", r.ID, topic, want.ID)
			}
		}
		m.stop()
		if taken, err := backend.Deliver(t.Context(), readings(3)); taken != 0 || !isWaitedFor(err) {
			t.Fatalf("with no broker, %d were taken: %v", taken, err)
		}
		m.start()
	}
}

func TestNamesStayTextInTopics(t *testing.T) {
	m := newMosquitto(t, "allow_anonymous true")
	backend, got := open(t, "mqtt://"+m.address+"/cold/chain/", Options{}), m.subscribe()
	for _, name := range []string{"+", "a/#", "$SYS/x", "nul\x00", "100%", "%2B", "a b", "..x/a..", "\xff\xfe", "\uffff\n", "/a//b", strings.Repeat("/", 511) + "x"} {
		must.Get(backend.Deliver(t.Context(), []feed.Reading{{Name: name}}))
		topic, r := m.next(got)
		if unescaped, err := url.PathUnescape(topic); err != nil || unescaped != "cold/chain/"+name || r.Name != name || strings.Contains(topic, "$") {
			t.Errorf("%q came as %q under %q", name, r.Name, topic)
		}
	}
}

func TestWhatMosquittoRefusesIsNotTaken(t *testing.T) {
	m := newMosquitto(t, "allow_anonymous true", "max_packet_size 1000", "acl_file "+fileOf(t, "topic readwrite tarn/truck/#\n"))
	backend := open(t, "mqtt://"+m.address, Options{})
	for want, bad := range map[string]feed.Reading{"not authorized": {Name: "van/1"}, "limit is 1000": {Name: "truck/1", Data: make([]byte, 1000)}} {
		taken, err := backend.Deliver(t.Context(), append(append(readings(30), bad), readings(30)...))
		if must.Fail(t, err, want); taken != 30 || isWaitedFor(err) || errors.Is(err, feed.ErrRejected) != (bad.Data != nil) {
			t.Errorf("%d were taken before %v", taken, err)
		}
	}
}

// selfSigned returns the files of a certificate for loopback and of its key.
func selfSigned(t *testing.T, name string) (certificate, key string) {
	t.Helper()
	private := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	write := func(kind string, der []byte) string {
		return fileOf(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return write("CERTIFICATE", must.Get(x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private))),
		write("PRIVATE KEY", must.Get(x509.MarshalPKCS8PrivateKey(private)))
}

func TestMosquittoOverTLSWithALogin(t *testing.T) {
	brokerCert, brokerKey := selfSigned(t, "broker")
	cert, key := selfSigned(t, "forwarder")
	passwords := fileOf(t, "tarn:hunter2\n")
	must.Succeed(t, exec.Command(tier.Program(t, "mosquitto_passwd", "mosquitto"), "-U", passwords).Run())
	m := newMosquitto(t, "certfile "+brokerCert, "keyfile "+brokerKey, "cafile "+cert, "require_certificate true", "password_file "+passwords)
	good := Options{CAFile: brokerCert, CertFile: cert, KeyFile: key, LoginFile: fileOf(t, "tarn:hunter2\r\n")}
	must.Get(open(t, "mqtts://"+m.address, good).Deliver(t.Context(), readings(3)))

	for want, spoil := range map[string]func(*Options){
		"refused the connection": func(o *Options) { o.LoginFile = fileOf(t, "tarn:hunter3") },
		"failed to verify":       func(o *Options) { o.CAFile = cert },
	} {
		o := good
		spoil(&o)
		_, err := open(t, "mqtts://"+m.address, o).Deliver(t.Context(), readings(1))
		if must.Fail(t, err, want); isWaitedFor(err) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("got %v", err)
		}
	}
}

// This broker hangs up at a topic of too many levels, and the first time it acknowledges nothing.
func TestOnlyTheReadingAtFaultIsRejectedAndItsNoticeGetsThrough(t *testing.T) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	serve := func(conn net.Conn, acknowledges bool) {
		defer conn.Close()
		for p, err := packets.ReadPacket(conn); err == nil; p, err = packets.ReadPacket(conn) {
			switch message, _ := p.Content.(*packets.Publish); {
			case p.Type == packets.CONNECT:
				_, _ = packets.NewControlPacket(packets.CONNACK).WriteTo(conn)
			case message == nil:
			case strings.Count(message.Topic, "/") > 2:
				_, _ = (&packets.Disconnect{ReasonCode: 0x90, Properties: &packets.Properties{}}).WriteTo(conn)
			case acknowledges:
				_, _ = (&packets.Puback{PacketID: message.PacketID, Properties: &packets.Properties{}}).WriteTo(conn)
			}
		}
	}
	go func() {
		for n := 0; ; n++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn, n > 0)
		}
	}()
	backend, deep := open(t, "mqtt://"+listener.Addr().String(), Options{}), feed.Reading{Name: "a/b/c"}
	if taken, err := backend.Deliver(t.Context(), append(readings(1), deep)); taken != 1 || !errors.Is(err, feed.ErrRejected) {
		t.Errorf("%d were taken before %v", taken, err)
	}
	deep.Rejected = true
	must.Get(backend.Deliver(t.Context(), []feed.Reading{deep}))
}

// This broker acknowledges nothing until it has all, so a round trip for each would never end.
func TestReadingsDoNotWaitForEachOther(t *testing.T) {
	const sent, acknowledged = 100, 60
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		conn := must.Get(listener.Accept())
		defer conn.Close()
		must.Get(packets.ReadPacket(conn))
		must.Get(packets.NewControlPacket(packets.CONNACK).WriteTo(conn))
		var ids []uint16
		for len(ids) < sent {
			if p := must.Get(packets.ReadPacket(conn)); p.Type == packets.PUBLISH {
				ids = append(ids, p.PacketID())
			}
		}
		for _, id := range ids[:acknowledged] {
			must.Get((&packets.Puback{PacketID: id, Properties: &packets.Properties{}}).WriteTo(conn))
		}
		must.Do(conn.(*net.TCPConn).CloseWrite())
		_, _ = io.Copy(io.Discard, conn) // a ping that was left unread would reset the connection
	}()
	if taken, err := open(t, "mqtt://"+listener.Addr().String(), Options{}).Deliver(t.Context(), readings(sent)); taken != acknowledged || !isWaitedFor(err) {
		t.Errorf("%d were taken before %v", taken, err)
	}
}
