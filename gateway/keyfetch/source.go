package keyfetch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/internal/file/wholefile"
	"github.com/tarn/tarn/internal/text/units"
)

// SourceSuffix ends the name of the file that says where the key beside it came from.
const SourceSuffix = ".source"

// The defaults of a [Source].
const (
	DefaultInterval = 30 * time.Second
	DefaultTimeout  = 5 * time.Second
)

const (
	sourceVersion = 1
	maxSourceFile = 64 << 10
)

// A Source says how to reach the authority that a key came from.
type Source struct {
	// Servers and Proxy are those of a coap.Client.
	Servers []string
	Proxy   string
	// Settings name the device's key and trust, which are read for each connection.
	Settings endpoint.Settings
	// Authority is the fingerprint of the authority's credential, in hexadecimal. No other is
	// believed, whatever a folder or a CA in the trust may come to vouch for. Only a trust
	// that is one file with one credential can change it.
	Authority string
	// Interval is the time between a running program's checks, and Timeout is how long a
	// check may hold up a program that is starting. Zero is the default.
	Interval, Timeout time.Duration

	renames authority.Renames // since the key was first fetched
}

// sourceFile is a Source as JSON. Its names are those of the flags of "tarn abe fetch".
type sourceFile struct {
	Version   int      `json:"version"`
	Servers   []string `json:"servers"`
	Proxy     string   `json:"proxy,omitempty"`
	Authority string   `json:"authority"`
	Interval  duration `json:"check-every,omitzero"`
	Timeout   duration `json:"check-timeout,omitzero"`

	Keys            []string `json:"key"`
	Trust           []string `json:"trust,omitempty"`
	Distrust        []string `json:"distrust,omitempty"`
	Peer            string   `json:"peer,omitempty"`
	Profiles        []string `json:"profile,omitempty"`
	Methods         []string `json:"method,omitempty"`
	Suites          []string `json:"suite,omitempty"`
	Send            string   `json:"send,omitempty"`
	PostQuantumOnly bool     `json:"post-quantum-only,omitempty"`
	Message4        bool     `json:"message-4,omitempty"`
	Reverse         bool     `json:"reverse,omitempty"`
	BlockSize       int      `json:"block-size"`
	AckTimeout      duration `json:"ack-timeout"`
	MaxRetransmit   int      `json:"max-retransmit"`

	Renames []storedRename `json:"renames,omitempty"`
}

type duration time.Duration

func (d duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

func (d *duration) UnmarshalText(text []byte) error { return (*units.Duration)(d).UnmarshalText(text) }

// Remember records that the key at path came from s. Files in or below the key's folder are
// named from there, so that the folder can be moved.
func (s Source) Remember(path string) error {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return err
	}
	var failed error
	relative := func(path string) string {
		absolute, err := filepath.Abs(path)
		failed = errors.Join(failed, err)
		if local, err := filepath.Rel(dir, absolute); err == nil && filepath.IsLocal(local) {
			return filepath.ToSlash(local)
		}
		return absolute
	}
	e := s.Settings
	data, err := json.MarshalIndent(sourceFile{
		Version: sourceVersion, Servers: s.Servers, Proxy: s.Proxy, Authority: s.Authority,
		Interval: duration(s.Interval), Timeout: duration(s.Timeout),
		Keys: mapPaths(e.Keys, relative), Trust: mapPaths(e.Trust, relative), Distrust: mapPaths(e.Distrust, relative), Peer: e.Peer,
		Profiles: e.Profiles, Methods: e.Methods, Suites: e.Suites, Send: e.Send,
		PostQuantumOnly: e.PostQuantumOnly, Message4: e.Message4, Reverse: e.Reverse,
		BlockSize: e.BlockSize, AckTimeout: duration(e.AckTimeout), MaxRetransmit: e.MaxRetransmit,
		Renames: storedRenames(s.renames),
	}, "", "  ")
	if err := errors.Join(err, failed); err != nil {
		return err
	}
	key, _ := os.Stat(path) // without a key, the source stays ours
	return safefile.WriteFor(key, path+SourceSuffix, append(data, '\n'), safefile.Public)
}

// amendSource changes the source as it is stored now, which may be newer than a running
// program's. It does not bring back one that has been removed.
func amendSource(keyPath string, change func(*Source)) error {
	s, err := readSource(keyPath)
	if s == nil {
		return err
	}
	change(s)
	return s.Remember(keyPath)
}

// readSource returns nil for a key that was not fetched.
func readSource(keyPath string) (*Source, error) {
	path := keyPath + SourceSuffix
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// In a shared folder, a stranger could otherwise name an authority for another's key.
	if key, err := os.Stat(keyPath); err == nil && !mayNameSource(info, key) {
		return nil, fmt.Errorf("%s belongs to another user than the key does", path)
	}
	data, err := wholefile.ReadText(path, maxSourceFile)
	if err != nil {
		return nil, err
	}
	s, err := parseSource(data, filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func parseSource(data []byte, dir string) (*Source, error) {
	e := endpoint.Defaults()
	f := sourceFile{BlockSize: e.BlockSize, AckTimeout: duration(e.AckTimeout), MaxRetransmit: e.MaxRetransmit}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&f); {
	case f.Version > sourceVersion:
		return nil, fmt.Errorf("format version %d, and this program reads up to version %d", f.Version, sourceVersion)
	case err != nil:
		return nil, err
	case len(f.Servers) == 0 || len(f.Keys) == 0 || f.Authority == "":
		return nil, errors.New("it needs servers, key and authority")
	case f.Interval < 0 || f.Timeout < 0:
		return nil, errors.New("a time is negative")
	}
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	e.Keys, e.Trust, e.Peer = mapPaths(f.Keys, resolve), mapPaths(f.Trust, resolve), f.Peer
	e.Distrust = mapPaths(f.Distrust, resolve)
	e.Profiles, e.Methods, e.Suites, e.Send = f.Profiles, f.Methods, f.Suites, f.Send
	e.PostQuantumOnly, e.Message4, e.Reverse = f.PostQuantumOnly, f.Message4, f.Reverse
	e.BlockSize, e.AckTimeout, e.MaxRetransmit = f.BlockSize, time.Duration(f.AckTimeout), f.MaxRetransmit
	return &Source{f.Servers, f.Proxy, e, f.Authority, time.Duration(f.Interval), time.Duration(f.Timeout), loadedRenames(f.Renames)}, nil
}

// mapPaths leaves a fingerprint as it is, and keeps the prefix that marks a CA.
func mapPaths(paths []string, change func(string) string) (changed []string) {
	for _, path := range paths {
		if _, ok := keyfile.ParseFingerprint(path); ok {
			changed = append(changed, path)
		} else if file, ok := strings.CutPrefix(path, keyfile.CAPrefix); ok {
			changed = append(changed, keyfile.CAPrefix+change(file))
		} else {
			changed = append(changed, change(path))
		}
	}
	return changed
}
