package keyfetch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/internal/file/safefile"
)

// Replaces reports whether k is the same holder's key of the same kind and
// authority as old, and no older, so that its file may be written over old's. A
// slice does not replace a whole public key.
func Replaces(k, old abe.KeySummary) bool {
	if k.Kind == abe.KindPublicKey && k.Scope != "" && old.Scope == "" {
		return false
	}
	return k.Kind == old.Kind && k.Authority == old.Authority && k.Revision >= old.Revision &&
		norm.NFC.String(k.Holder) == norm.NFC.String(old.Holder)
}

// earlierSuffix, and a fingerprint's start, end the name of a user key from before a restore.
const earlierSuffix = ".before-restore-"

// KeepEarlier is for a caller that is about to write next over the key at path. If the
// authority has been restored in between, it may have forgotten secrets that the old user
// key has, so that key is copied to where [Earlier] finds it. KeepEarlier returns the copy's
// path, or "" if none is needed.
func KeepEarlier(path string, next abe.KeySummary) (string, error) {
	if next.Kind != abe.KindUserKey {
		return "", nil
	}
	data, err := authority.ReadKeyFile(path)
	if err != nil {
		return "", err
	}
	old, err := abe.InspectKey(data)
	if err != nil || !Replaces(next, old) || !authority.RecoveredBetween(old, next) {
		return "", err
	}
	kept := fmt.Sprintf("%s%s%.8s", path, earlierSuffix, old.Fingerprint)
	return kept, safefile.Write(kept, data, safefile.Secret)
}

// Earlier returns the paths of the keys that [KeepEarlier] has kept for the one at path.
func Earlier(path string) (paths []string, _ error) {
	if !mayHaveEarlier(path) {
		return nil, nil
	}
	dir, name := filepath.Split(path)
	entries, err := os.ReadDir(filepath.Clean(dir))
	if errors.Is(err, fs.ErrPermission) { // the key can be read where its folder cannot
		return nil, nil
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+earlierSuffix) {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths, err
}

func mayHaveEarlier(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
