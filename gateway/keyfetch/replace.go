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

// Earlier returns the keys that [KeepEarlier] has kept for current, which was read from path.
func Earlier(path string, current abe.UserKey, schemes ...abe.Scheme) (keys []abe.UserKey, _ error) {
	dir, name := filepath.Split(path)
	entries, err := os.ReadDir(filepath.Clean(dir))
	if err != nil && !errors.Is(err, fs.ErrPermission) { // a key can be read where its folder cannot
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), name+earlierSuffix) {
			continue
		}
		data, err := authority.ReadKeyFile(dir + entry.Name())
		if err != nil {
			return nil, err
		}
		key, err := abe.ParseUserKey(data, schemes...)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", dir+entry.Name(), err)
		}
		keys = append(keys, superseded(key, current))
	}
	return keys, nil
}

// A supersededKey claims its successor's epoch. Otherwise whatever is not for its holder
// would seem to call for a refresh, with [abe.ErrLaterEpoch].
type supersededKey struct {
	abe.UserKey
	epoch uint32
}

func superseded(key, by abe.UserKey) abe.UserKey {
	if _, joins := key.(abe.UserKeyJoiner); joins { // its scheme takes the two as one
		return key
	}
	return supersededKey{key, by.Info().Epoch}
}

func (k supersededKey) Info() abe.Info {
	info := k.UserKey.Info()
	info.Epoch = k.epoch
	return info
}
