// Package contextfile opens OSCORE contexts that libcoap or aiocoap keep on
// disk, for peers that do not run EDHOC.
//
// Such a key never changes, so its sequence number must never go back. The
// package continues from the number that the other stack recorded, and records
// its own in the same place and form before using them. A context may be moved
// together with its sequence file, but never copied.
package contextfile

import (
	"crypto/hmac"
	"crypto/sha512"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/file/filelock"
	"github.com/tarn/tarn/oscore"
)

// ErrLocked reports a context that another process has open.
var ErrLocked = errors.New("in use by another process")

const (
	maxFileSize = 1 << 20

	// maxSequence is one more than the highest number that a Partial IV holds.
	maxSequence = 1 << 40

	// lockPatience lets a process that is just exiting release its lock.
	lockPatience = 250 * time.Millisecond
)

// A Peer is the other end of one context. It converts to a coap.FixedContext.
type Peer struct {
	// Name is the name of the file or folder, a colon, and the Recipient ID in
	// hexadecimal, as in "gateway.conf:01".
	Name    string
	Context *oscore.Context
}

func peerName(file string, recipientID []byte) string { return fmt.Sprintf("%s:%x", file, recipientID) }

// A File is an open, locked context file or folder.
type File struct {
	// Peers has one element for each Recipient ID, and at least one. A client
	// uses the first.
	Peers []Peer

	// SequenceFile is where the sequence number is kept.
	SequenceFile string

	// FirstUse reports that no number was on record, so that the sequence
	// starts at 0. That is safe only if the key is new; tell the operator.
	// It is never set for a context that derives new keys at every start.
	FirstUse bool

	layout layout

	mu       sync.Mutex // guards the rest, and is held while a number is recorded
	unlocks  []func()   // nil once closed
	recorded uint64     // the highest number that we found or tried to record
}

// A layout is one stack's way to keep a context on disk.
type layout interface {
	// settings reads the parameters that never change.
	settings() (settings, error)
	// locks names the files whose locks guard the sequence number.
	locks() []string
	// load reads what earlier use has left. If there was none, ok is false.
	load() (s state, ok bool, err error)
	// store durably records that no number from next on has been sent, and
	// that requests may have been received.
	store(next uint64) error
}

type settings struct {
	config       oscore.Config
	recipientIDs [][]byte
	lines        map[string]int // where a libcoap file has each keyword
}

// sender is a digest of the four values that must be unique (RFC 8613, Section 3.3).
// The salt is an HMAC key, as it is in HKDF, where zeros at its end make no difference.
func (s *settings) sender() [sha512.Size]byte {
	c := &s.config
	b := cbor.AppendBytes(cbor.AppendBytes(nil, c.SenderID), c.MasterSecret)
	if c.IDContext != nil {
		b = cbor.AppendBytes(b, c.IDContext)
	}
	mac := hmac.New(sha512.New, c.MasterSalt)
	mac.Write(b)
	return [sha512.Size]byte(mac.Sum(nil))
}

type state struct {
	next        uint64
	windowLost  bool
	replayFloor uint64
}

// Open opens the context at path, which is one of:
//
//   - an aiocoap folder, with its number in sequence.json;
//   - a libcoap configuration file, with its number in the same name plus ".seq";
//   - "CONF,SEQ", a libcoap configuration and its sequence file, as libcoap's
//     option -E takes them. SEQ stays in use if it is left out later.
//
// After the first use, a server's context asks each client for an Echo before it
// accepts a request. Errors name the file and the line, and never a secret.
func Open(path string) (*File, error) {
	f := new(File)
	var held []string
	for {
		// Whoever held a lock may have changed the files, or shared another
		// sequence file, so only what is read under all the locks counts.
		name, s, err := f.read(path)
		if err != nil {
			_ = f.Close()
			return nil, err
		}
		wanted := slices.DeleteFunc(f.layout.locks(), func(lock string) bool { return containsName(held, lock) })
		if held = append(held, wanted...); len(wanted) > 0 {
			err = f.lock(wanted)
		} else if err = f.start(name, s); err == nil {
			return f, nil
		}
		if err != nil {
			_ = f.Close()
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
}

// Check reports what Open would find wrong in the files at each path. It also
// refuses two that have one Sender Key, since each would count from its own
// number, and two that would give peers one Name, so call it before opening
// several. It takes no lock and changes no record, so it may be called while a
// context is in use.
func Check(paths ...string) error {
	senders, peers := map[[sha512.Size]byte]string{}, map[string]string{}
	for _, path := range paths {
		f := new(File)
		name, s, err := f.read(path)
		if err == nil {
			_, _, err = f.layout.load()
		}
		if err != nil {
			return err
		}
		sender := s.sender()
		if other, ok := senders[sender]; ok {
			return fmt.Errorf("%s and %s have the same secret, salt, ID Context and Sender ID, and so would repeat nonces; "+
				"give each its own secret, or list all the recipients in one libcoap file", other, path)
		}
		senders[sender] = path
		for _, id := range s.recipientIDs {
			// The name is all that tells these peers apart, as owners and in rules.
			peer := peerName(name, id)
			if other, ok := peers[peer]; ok {
				return fmt.Errorf("%s and %s would both be the peer %q; rename one", other, path, peer)
			}
			peers[peer] = path
		}
	}
	return nil
}

// read returns the context's name, and settings that are known to work.
func (f *File) read(path string) (name string, s settings, err error) {
	if name, err = f.locate(path); err != nil {
		return "", s, err
	}
	if s, err = f.layout.settings(); err != nil {
		return "", s, err
	}
	if _, err := oscore.NewContexts(s.config, s.recipientIDs...); err != nil {
		return "", s, fmt.Errorf("%s: %w", path, err)
	}
	return name, s, nil
}

// locate settles the layout, and returns the context's name.
func (f *File) locate(path string) (name string, err error) {
	var sequenceFile string
	info, err := os.Stat(path)
	if i := strings.LastIndexByte(path, ','); errors.Is(err, fs.ErrNotExist) && i > 0 {
		if i == len(path)-1 {
			return "", fmt.Errorf("%s names no sequence file after the comma", path)
		}
		path, sequenceFile = path[:i], path[i+1:]
		info, err = os.Stat(path)
	}
	if err != nil {
		return "", err
	}
	absolute, err := filepath.Abs(path)
	switch {
	case err != nil:
		return "", err
	case info.IsDir() && sequenceFile != "":
		return "", fmt.Errorf("%s is an aiocoap folder, which holds its own sequence file", path)
	case info.IsDir():
		f.layout, f.SequenceFile = aiocoapFolder(resolve(path)), aiocoapFolder(path).sequenceFile()
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file, so there is no place beside it for its sequence number", path)
	default:
		files, err := newLibcoapFiles(path, sequenceFile)
		if err != nil {
			return "", err
		}
		f.layout, f.SequenceFile = files, files.records[0]
	}
	return filepath.Base(absolute), nil
}

func (f *File) lock(paths []string) error {
	// A look before the locks, which are files too, leaves nothing beside a wrong path.
	if _, _, err := f.load(); err != nil {
		return err
	}
	for _, path := range paths {
		unlock, err := filelock.TryLock(path, lockPatience)
		if errors.Is(err, filelock.ErrHeld) {
			return ErrLocked
		} else if err != nil {
			return cannotRecord(err)
		}
		f.unlocks = append(f.unlocks, unlock)
	}
	return nil
}

func (f *File) start(name string, s settings) error {
	last, used, err := f.load()
	if err != nil {
		return err
	}
	f.recorded = last.next
	// A server may accept requests and send no number at all, so the record
	// must show the use before any comes.
	if err := f.reserve(last.next); err != nil {
		return cannotRecord(err)
	}
	f.FirstUse = !used && !s.config.Rederive

	s.config.Sequence, s.config.Reserve = last.next, f.reserve
	s.config.WindowLost, s.config.ReplayFloor = last.windowLost, last.replayFloor
	contexts, err := oscore.NewContexts(s.config, s.recipientIDs...)
	for _, c := range contexts {
		f.Peers = append(f.Peers, Peer{peerName(name, c.RecipientID()), c})
	}
	return err
}

func (f *File) load() (s state, used bool, err error) {
	if s, used, err = f.layout.load(); err != nil {
		err = fmt.Errorf("%w; if it is the right file, restore nothing from a backup, but set a number above all that were sent, or change the key", err)
	}
	return s, used, err
}

func cannotRecord(err error) error {
	return fmt.Errorf("its sequence number cannot be kept: %w", err)
}

func (f *File) reserve(limit uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unlocks == nil {
		return fs.ErrClosed
	}
	// libcoap takes no lock. If it has run meanwhile, it began at our last limit.
	now, _, err := f.layout.load()
	if err != nil {
		return err
	}
	if now.next > f.recorded {
		return fmt.Errorf("another program has advanced %s; stop it, and open the context again", f.SequenceFile)
	}
	f.recorded = max(f.recorded, limit)
	return f.layout.store(limit)
}

// Close lets another process open the context. Stop using the Peers first.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, unlock := range f.unlocks {
		unlock()
	}
	f.unlocks = nil
	return nil
}
