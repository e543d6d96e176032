package authority

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/cbor"
	"github.com/tarn/tarn/internal/file/safefile"
)

// receiptsFolder has an empty file for each key that a device has taken since the last
// change, which moves them into master.key. Creating one needs no lock and cannot be torn.
// A receipt decides nobody's access: without it, a holder only seems to be behind.
const receiptsFolder = "receipts"

// A receipt says that a holder's device has a key of some revision. It is the file's name.
type receipt struct {
	kind     abe.Kind
	revision uint64
	epoch    uint32
	owner    string
}

const receiptFormat = "%d-%d-%d-%s"

// receiptOwner stands for a name, which is no path, and for the device that is enrolled under it.
func (h *Holder) receiptOwner() string {
	digest := sha256.Sum256(append(cbor.AppendText(nil, h.Name), h.Peer...))
	return fmt.Sprintf("%x", digest[:16])
}

func (r receipt) write(dir string) error {
	folder := filepath.Join(dir, receiptsFolder)
	if err := makeFolder(folder); err != nil {
		return err
	}
	name := fmt.Sprintf(receiptFormat, uint8(r.kind), r.revision, r.epoch, r.owner)
	f, err := os.OpenFile(filepath.Join(folder, name), os.O_RDONLY|os.O_CREATE, safefile.Secret)
	if err != nil {
		return err
	}
	return f.Close()
}

// readReceipts brings the record of holders up to date, and returns the files that it read.
func (s *state) readReceipts(dir string) ([]string, error) {
	paths, err := listFolder(filepath.Join(dir, receiptsFolder))
	if len(paths) == 0 {
		return nil, err
	}
	owners := make(map[string]*Holder, len(s.peers))
	for _, h := range s.peers {
		owners[h.receiptOwner()] = h
	}
	for _, path := range paths {
		var r receipt
		_, err := fmt.Sscanf(filepath.Base(path), receiptFormat, &r.kind, &r.revision, &r.epoch, &r.owner)
		// One from a later revision has outlasted a restore of master.key.
		if h := owners[r.owner]; err == nil && h != nil && r.revision <= s.revision {
			h.apply(r)
		}
	}
	return paths, nil
}

func (h *Holder) apply(r receipt) {
	switch {
	case h.Status == StatusRevoked:
	case r.kind == abe.KindPublicKey:
		h.Seals = max(h.Seals, r.revision)
	case r.revision < h.admitted: // the key has since been replaced
	case r.revision >= h.due:
		h.Status, h.Epoch = StatusCurrent, r.epoch
	case h.Status != StatusCurrent:
		h.Status, h.Epoch = StatusOutdated, max(h.Epoch, r.epoch)
	}
}

// makeFolder makes one of the authority's subfolders, if it is missing.
func makeFolder(path string) error {
	if err := os.Mkdir(path, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return safefile.SyncDir(filepath.Dir(path))
}

// listFolder returns the paths in a subfolder, which may be missing. It leaves out hidden
// files, such as one that is being written.
func listFolder(folder string) (paths []string, _ error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths, nil
}

// discard removes files whose content master.key now has. One that stays does no harm.
func discard(paths []string) {
	for _, path := range paths {
		_ = os.Remove(path)
	}
}
