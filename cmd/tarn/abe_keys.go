package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/gateway/feed"
	"github.com/tarn/tarn/gateway/keyfetch"
	"github.com/tarn/tarn/internal/text/decode"
)

// loadPublicKeys reads the files that --public names.
func loadPublicKeys(paths ...string) ([]abe.PublicKey, error) {
	return loadPinnedPublicKeys(paths, nil)
}

const publicKeyHint = `use the authority's public.key, or a file from "tarn abe public"`

// loadPinnedPublicKeys also refuses a key whose fingerprint is not among pins, if
// there are any.
func loadPinnedPublicKeys(paths, pins []string) ([]abe.PublicKey, error) {
	var trusted []abe.Fingerprint
	for _, pin := range pins {
		b, err := decode.Hex(pin)
		if err != nil || len(b) != len(abe.Fingerprint{}) {
			return nil, usagef("a fingerprint is %d hexadecimal digits", 2*len(abe.Fingerprint{}))
		}
		trusted = append(trusted, abe.Fingerprint(b))
	}
	return loadABEKeys(paths, func(data []byte, schemes ...abe.Scheme) (abe.PublicKey, error) {
		if len(trusted) > 0 {
			if key, err := abe.InspectKey(data); err == nil && !slices.Contains(trusted, key.Fingerprint) {
				return nil, refused(fmt.Errorf("its fingerprint is %v, which --fingerprint does not name", key.Fingerprint))
			}
		}
		return abe.ParsePublicKey(data, schemes...)
	}, publicKeyHint)
}

// loadUserKeys reads the files that open objects.
func loadUserKeys(paths ...string) ([]abe.UserKey, error) {
	return loadABEKeys(paths, abe.ParseUserKey, `a reader's key comes from "tarn abe issue", or from "tarn abe cosmian import"`)
}

// loadReaderKeys is loadUserKeys with the keys that were kept from before a restore.
func loadReaderKeys(paths ...string) ([]abe.UserKey, error) {
	keys, err := loadUserKeys(paths...)
	if err != nil {
		return nil, err
	}
	for i, path := range paths {
		earlier, err := keyfetch.Earlier(path, keys[i], schemes.All()...)
		if err != nil {
			return nil, err
		}
		keys = append(keys, earlier...)
	}
	return keys, nil
}

// rememberFlag adds --remember-rights, and returns what loads a reader's keys and obeys it. That
// checks fetched keys with their authority, and also returns a [initiator.Reception.RefreshedKeys].
func rememberFlag(cmd *cobra.Command) func(paths []string) ([]abe.UserKey, feed.KeySource, error) {
	remember := cmd.Flags().Bool("remember-rights", false,
		"open many Covercrypt objects faster; timing then shows which open by the same right")
	obey := func(keys []abe.UserKey, err error) ([]abe.UserKey, error) {
		for i, key := range keys {
			if r, ok := key.(*covercrypt.UserKey); ok && *remember {
				keys[i] = r.Remembering()
			}
		}
		return keys, err
	}
	return func(paths []string) ([]abe.UserKey, feed.KeySource, error) {
		watched := initiator.WatchKeys(paths, func(paths ...string) ([]abe.UserKey, error) {
			remarkf("the key file has changed, and is read again")
			return obey(loadReaderKeys(paths...))
		})
		keys, err := obey(loadReaderKeys(paths...))
		keeper := newKeeper(paths)
		if err != nil || !keeper.Fetched() {
			return keys, watched, err
		}
		fetched := func(ctx context.Context, behind bool) ([]abe.UserKey, error) {
			return obey(keeper.UserKeys(ctx, behind))
		}
		keys, err = fetched(cmd.Context(), false)
		return keys, fetched, err
	}
}

func loadABEKeys[K abe.Key](paths []string, parse func([]byte, ...abe.Scheme) (K, error), hint string) ([]K, error) {
	keys := make([]K, len(paths))
	for i, path := range paths {
		data, err := readKeyFile(path)
		if err != nil {
			return nil, err
		}
		keys[i], err = parse(data, schemes.All()...)
		if errors.Is(err, abe.ErrDamaged) {
			return nil, inFile(path, err)
		} else if err != nil {
			return nil, withHint(inFile(path, err), "%s", hint)
		}
	}
	return keys, nil
}

func inspectKeyFile(path string) (abe.KeySummary, error) {
	data, err := readKeyFile(path)
	if err != nil {
		return abe.KeySummary{}, err
	}
	summary, err := abe.InspectKey(data)
	return summary, inFile(path, err)
}

// kindOfFile returns zero unless path is a regular file of package abe's.
func kindOfFile(path string) abe.Kind {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return 0
	}
	in, err := inout.Open(path)
	if err != nil {
		return 0
	}
	defer in.Release()
	prefix := make([]byte, 8)
	n, _ := io.ReadFull(in, prefix)
	kind, _ := abe.KindOf(prefix[:n])
	return kind
}

// refuseSealingFiles names a file of package abe's that was given where a
// handshake key or credential belongs. Both kinds of key can end in ".key".
func refuseSealingFiles(paths ...string) error {
	for _, path := range paths {
		if kind := kindOfFile(path); kind != 0 {
			return withHint(fmt.Errorf("%s: this is a %v, not a handshake key or credential", path, kind), `those come from "tarn keygen"`)
		}
	}
	return nil
}

// readKeyFile reads a key of package abe's, and names the file in any error.
func readKeyFile(path string) ([]byte, error) {
	data, err := authority.ReadKeyFile(path)
	return data, inout.FileError("read", path, err)
}
