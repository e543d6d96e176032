package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/gateway/keyfetch"
	"github.com/tarn/tarn/internal/file/safefile"
)

// A keyOutput is where a command writes a key.
type keyOutput struct {
	path  string
	force bool
}

func keyOutputFlags(cmd *cobra.Command) *keyOutput {
	out := &keyOutput{}
	pathVar(cmd.Flags(), &out.path, "out", written, "write the key to `file` (default standard output)")
	cmd.Flags().BoolVar(&out.force, "force", false, "replace whatever --out names")
	return out
}

// write stores the key that produce returns. It looks at the destination first,
// so that an authority does not change for a key that has nowhere to go. A file
// that is there is replaced only with --force or if superseded says so, and a
// master key never is.
func (o *keyOutput) write(perm fs.FileMode, superseded func(old abe.KeySummary) bool, produce func() ([]byte, error)) error {
	overKey := false
	if inout.IsStandard(o.path) {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return inout.ErrNotText
		}
	} else if info, err := os.Stat(o.path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if kindOfFile(o.path) == abe.KindMasterKey {
			return usagef("%s is a master key, and is never overwritten", o.path)
		}
		old, err := inspectKeyFile(o.path)
		if !o.force && (err != nil || superseded == nil || !superseded(old)) {
			return withHint(fmt.Errorf("%s already exists", o.path), "choose another --out, or add --force to replace it")
		}
		overKey = err == nil
	}
	out := inout.Output{Path: o.path, Perm: perm, OverKeys: true}
	if perm == safefile.Secret {
		if err := out.Restrict(); err != nil { // as on FAT, which has no permissions
			remarkf("warning: others may be able to read the key: %v", err)
		}
	}
	return out.Replace(func(w io.Writer) error {
		data, err := produce()
		if err != nil {
			return explainABE(err)
		}
		if overKey {
			if err := keepEarlier(o.path, data); err != nil {
				return err
			}
		}
		_, err = w.Write(data)
		return err
	})
}

// keepEarlier saves a user key from before a restore, which next is about to replace.
func keepEarlier(path string, next []byte) error {
	if kind, _ := abe.KindOf(next); kind != abe.KindUserKey {
		return nil
	}
	summary, err := abe.InspectKey(next)
	if err != nil {
		return err
	}
	kept, err := keyfetch.KeepEarlier(path, summary)
	if err == nil && kept != "" {
		remarkf("the authority was restored, so the old key is kept as %s, and is tried with the new", kept)
	}
	return err
}

// writeSecret is write for a key that is not to replace any file unasked.
func (o *keyOutput) writeSecret(produce func() ([]byte, error)) error {
	return o.write(safefile.Secret, nil, produce)
}
