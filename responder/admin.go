package responder

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/responder/internal/control"
)

// A Session is one line of a responder's listing.
type Session struct {
	ID                        string    `json:"id"`
	Peer                      string    `json:"peer"`
	Fingerprint               string    `json:"fingerprint"`
	Profile                   string    `json:"profile"`
	PostQuantumSecrecy        bool      `json:"post_quantum_secrecy"`
	PostQuantumAuthentication bool      `json:"post_quantum_authentication"`
	Address                   string    `json:"address,omitempty"`
	Established               time.Time `json:"established,omitzero"`
	Expires                   time.Time `json:"expires,omitzero"`
}

// Protection returns the session's two booleans as one value.
func (s Session) Protection() edhoc.Protection {
	switch {
	case s.PostQuantumAuthentication:
		return edhoc.PostQuantum
	case s.PostQuantumSecrecy:
		return edhoc.PostQuantumSecrecy
	}
	return edhoc.Classical
}

// A Selection picks sessions. The zero Selection picks none.
type Selection struct {
	All   bool
	IDs   []string
	Peers []string // names or fingerprints
}

func (s Selection) matches(session coap.SessionInfo) bool {
	hexMatches := func(have string) func(string) bool {
		return func(want string) bool { return strings.EqualFold(have, want) }
	}
	return s.All || slices.ContainsFunc(s.IDs, hexMatches(session.ID)) ||
		slices.Contains(s.Peers, session.Peer.Name) || slices.ContainsFunc(s.Peers, hexMatches(session.Peer.ID))
}

var errNoObjects = errors.New("that responder serves an authority, and stores no objects")

func (r *Responder) serveAdmin() error {
	l, err := control.Listen(r.config.State)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	answer := func(pattern string, serve func(*http.Request) (outcome, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) {
			o, err := serve(req)
			_, _ = w.Write(o.encode(err)) // if the caller has gone, nobody is left to tell
		})
	}
	answer("POST /sessions", r.listSessions)
	answer("POST /end", r.endSessions)
	answer("POST /peers", r.listPeers)
	answer("POST /transfer", r.transfer)
	answer("POST /restore", r.restore)
	answer("POST /audit", r.audit)
	mux.HandleFunc("POST /backup", r.backup)
	r.serveHTTP(l, &http.Server{Handler: mux})
	return nil
}

func (r *Responder) listSessions(*http.Request) (o outcome, _ error) {
	for _, s := range r.server.Sessions() {
		session := Session{
			ID: s.ID, Peer: s.Peer.Name, Fingerprint: s.Peer.ID, Profile: s.Peer.Profile,
			PostQuantumSecrecy: s.Peer.Protection != edhoc.Classical, PostQuantumAuthentication: s.Peer.Protection == edhoc.PostQuantum,
			Established: s.Established, Expires: s.Expires,
		}
		if s.Addr != nil {
			session.Address = s.Addr.String()
		}
		o.Sessions = append(o.Sessions, session)
	}
	return o, nil
}

func (r *Responder) endSessions(req *http.Request) (o outcome, err error) {
	var selection Selection
	if err := json.NewDecoder(req.Body).Decode(&selection); err != nil {
		return o, err
	}
	o.Ended, err = r.server.EndSessions(selection.matches)
	return o, err
}

func (r *Responder) restore(req *http.Request) (o outcome, err error) {
	if r.objects == nil {
		return o, errNoObjects
	}
	o.Tally, err = gateway.Restore(req.Context(), r.store, req.Body)
	return o, err
}

func (r *Responder) audit(req *http.Request) (o outcome, err error) {
	if r.objects == nil {
		return o, errNoObjects
	}
	o.Tally, err = audit(req.Context(), r.store)
	return o, err
}

func (r *Responder) backup(w http.ResponseWriter, req *http.Request) {
	control.Stream(w, func(stream io.Writer) []byte {
		if r.objects == nil {
			return outcome{}.encode(errNoObjects)
		}
		tally, err := gateway.Backup(req.Context(), stream, r.store)
		return outcome{Tally: tally}.encode(err)
	})
}
