package authority

import (
	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/internal/file/wholefile"
)

// MaxKeyFile is above the size of the largest key that any scheme's own limits allow.
const MaxKeyFile = 1 << 30

// ReadKeyFile returns the bytes of a master, public or user key's file, for package abe
// to parse. Unlike os.ReadFile it refuses, with little memory, a file of more than
// MaxKeyFile bytes, and a large file or an endless device that holds something else.
func ReadKeyFile(path string) ([]byte, error) {
	return wholefile.ReadChecked(path, MaxKeyFile, startsAsKey)
}

func startsAsKey(start []byte) error {
	if kind, _ := abe.KindOf(start); kind == abe.KindMasterKey || kind == abe.KindPublicKey || kind == abe.KindUserKey {
		return nil
	}
	_, err := abe.InspectKey(start) // which says what the file is instead
	return err
}
