package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/file/safefile"
	"github.com/tarn/tarn/interop/capture"
)

// traceFlags are the debugging flags of the initiator and the responder.
type traceFlags struct {
	server bool // set by the responder

	text         bool
	pcap, keyLog string
	secrets      bool
	vectors      string
}

func (f *traceFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.text, "trace", false, "show the exchange on standard error as it goes")
	pathVar(flags, &f.pcap, "pcap", created, "record the datagrams in a new `file` for Wireshark")
	pathVar(flags, &f.keyLog, "keylog", created, "UNSAFE: write the SESSION KEYS to a new `file`, so that Wireshark can decrypt")
	flags.BoolVar(&f.secrets, "trace-secrets", false, "UNSAFE: show every hash, KEY and MAC input of each handshake on standard error")
	pathVar(flags, &f.vectors, "save-vectors", created, "UNSAFE: save each handshake, with its KEYS, in this `folder` for \"tarn vectors verify\"")
}

// open returns the hooks, which are nil without any of the flags, and a function
// to call once the endpoint has closed.
func (f *traceFlags) open() (*coap.Trace, func() error, error) {
	if !f.text && f.pcap == "" && f.keyLog == "" && !f.secrets && f.vectors == "" {
		return nil, func() error { return nil }, nil
	}
	if f.vectors != "" {
		if err := os.MkdirAll(f.vectors, 0o700); err != nil {
			return nil, nil, inout.FileError("write", f.vectors, err)
		}
	}
	files, closeFiles, err := inout.Record(f.pcap, f.keyLog)
	if errors.Is(err, fs.ErrExist) {
		return nil, nil, withHint(err, "a recording never replaces a file; name a new one")
	} else if err != nil {
		return nil, nil, err
	}
	config := capture.Config{Server: f.server, Warn: warnOfCapture, PCAP: files[0], UnsafeKeyLog: files[1]}
	if f.text {
		config.Text = os.Stderr
	}
	if f.keyLog != "" {
		remarkf("WARNING: WRITING SESSION KEYS TO %s. Whoever reads it can decrypt and forge these sessions.", f.keyLog)
	}
	if f.secrets {
		remarkf("WARNING: SHOWING THE SECRETS OF EVERY HANDSHAKE, AND ANY PRE-SHARED KEY. Whoever reads them can decrypt and forge these sessions.")
		config.UnsafeSecrets = os.Stderr
	}
	if f.vectors != "" {
		remarkf("WARNING: SAVING THE SECRETS OF EVERY HANDSHAKE, AND ANY PRE-SHARED KEY, IN %s. Whoever reads them can decrypt and forge these sessions.", f.vectors)
		config.UnsafeVector = f.saveVector
	}
	recorder := capture.New(config)
	return recorder.Trace(), func() error {
		recorder.Flush()
		return errors.Join(recorder.Err(), closeFiles())
	}, nil
}

func (f *traceFlags) saveVector(name string, data []byte) error {
	path := filepath.Join(f.vectors, name)
	if err := safefile.WriteNew(path, data, safefile.Secret); err != nil {
		return inout.FileError("write", path, err)
	}
	remarkf("wrote %s", path)
	return nil
}

// warnOfCapture says why a request will not decrypt, before the user blames the key log.
func warnOfCapture(err error) {
	remarkf("warning: %v", err)
	if errors.Is(err, capture.ErrCombined) {
		remarkf("hint: give the initiator --combine never")
	} else if errors.Is(err, capture.ErrRederived) {
		remarkf("hint: run the initiator without --state")
	}
}
