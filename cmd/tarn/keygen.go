package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/keygen"
	"github.com/tarn/tarn/edhoc"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/edhoc/cred/pki"
	"github.com/tarn/tarn/internal/crypto/wallclock"
	"github.com/tarn/tarn/internal/text/decode"
	"github.com/tarn/tarn/internal/text/units"
)

type keygenFlags struct {
	profile, method, suite, role string
	kid, send, peer              string
	ca                           bool
	issuer                       []string
	validFor                     units.Duration
	list                         listFlags
	out                          string
}

func newKeygenCommand() *cobra.Command {
	var f keygenFlags
	cmd := &cobra.Command{
		Use:   "keygen NAME | --list FILE",
		Short: "Make a key, NAME.key, and its public credential, NAME.cred",
		Long: `Make a key, NAME.key, and its public credential, NAME.cred. Keep the first
secret, and give the second to the peers that are to trust NAME. The key
remembers its profile. No file is ever overwritten.

Profiles:
` + profileList() + `
A pre-shared key belongs to two parties, so pq-psk needs --peer and writes one
secret file for each: NAME.key and PEER-NAME.key.

--list makes the files of many devices, from a name on each line or a
spreadsheet's CSV with the column "name" and, if you like, "profile". It checks
every row first, and leaves alone a device that has its files, so it can be run
again after an interruption, or with a longer list.`,
		Example: `  tarn keygen sensor
  tarn keygen sensor --profile classic --kid 0a
  tarn keygen sensor --profile pq-psk --peer gateway
  tarn keygen fleet --ca && tarn keygen sensor --issuer fleet.key
  tarn keygen --list devices.csv --issuer fleet.key --out devices`,
		Args: func(cmd *cobra.Command, args []string) error {
			if f.list.given() {
				return operands()(cmd, args)
			}
			return operands("NAME")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.list.given() {
				return f.runList(cmd)
			}
			return f.run(cmd, args[0])
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.profile, "profile", edhoc.DefaultProfile, "the `profile` that the key is for")
	flags.StringVar(&f.method, "method", "", "use this `method` in place of the profile's")
	flags.StringVar(&f.suite, "suite", "", "use this cipher `suite` in place of the profile's: a name, or KEM+SIGNATURE+AEAD+HASH")
	flags.StringVar(&f.role, "role", "", "the key's `role`, initiator or responder, for methods 1 and 2, where their keys differ")
	flags.StringVar(&f.kid, "kid", "", "key identifier in `hex` (default: 8 bytes, derived from the key)")
	flags.StringVar(&f.send, "send", "", "present the credential as this `kind`: kid or kccs; for a certificate, x5chain or x5t")
	flags.StringVar(&f.peer, "peer", "", "`name` of the other holder of a pre-shared key")
	flags.BoolVar(&f.ca, "ca", false, "make a CA, with the signature algorithm of the profile's suite")
	pathsVar(flags, &f.issuer, "issuer", "have the CA in this `file` issue a certificate; repeat if its key and certificate are apart")
	flags.Var(&f.validFor, "valid-for", "how long a certificate is valid (default 365d, and 3650d for a CA)")
	f.list.addNamed(cmd, "make a key for each device in this `file`")
	pathVar(flags, &f.out, "out", kept, "with --list, the `folder` to write in (default the current one)")
	return cmd
}

func profileList() string {
	var b strings.Builder
	for _, p := range edhoc.Profiles() {
		fmt.Fprintf(&b, "  %-12v method %s, suite %s: %s\n", p, p.Method.Name, p.Suite.Name, keygen.Standing(p))
	}
	return b.String()
}

func (f *keygenFlags) run(cmd *cobra.Command, path string) error {
	if f.out != "" || f.list.column != "" {
		return usagef("--out and --column go with --list; for one key, give the folder in NAME")
	}
	_, name := filepath.Split(path)
	request, err := f.request(cmd, name)
	if err != nil {
		return withStatus(err, exitUsage)
	}
	request.Issuer, err = f.loadIssuer()
	if err != nil {
		return err
	}
	files, err := request.Generate(wallclock.Now())
	if err != nil {
		return err
	}
	if err := writeNewFiles(filepath.Dir(path), files); err != nil {
		return err
	}
	for _, file := range files {
		remarkf("wrote %s: %s", filepath.Join(filepath.Dir(path), file.Name), file.Description)
	}
	return nil
}

// loadIssuer returns nil if there is none.
func (f *keygenFlags) loadIssuer() (*pki.Authority, error) {
	if f.issuer == nil {
		return nil, nil
	}
	issuer, err := keyfile.LoadAuthority(f.issuer...)
	return issuer, withHint(err, "tarn keygen NAME --ca makes one")
}

func (f *keygenFlags) request(cmd *cobra.Command, name string) (r keygen.Request, err error) {
	r = keygen.Request{Name: name, Peer: f.peer, Role: f.role, CA: f.ca, ValidFor: time.Duration(f.validFor)}
	r.Profile, err = edhoc.ParseProfile(f.profile)
	if err != nil {
		return r, err
	}
	r.Profile, err = edhoc.ChangeProfile(r.Profile, f.method, f.suite)
	if err != nil {
		return r, err
	}
	if strings.Contains(f.profile+f.method+f.suite, "=") {
		return r, errors.New("a key file stores no numbers; renumber with the initiator's and responder's flags")
	}
	if cmd.Flags().Changed("kid") {
		r.Kid, err = decode.Hex(f.kid)
		if err != nil {
			return r, fmt.Errorf("--kid: %w", err)
		}
	}
	if cmd.Flags().Changed("valid-for") && r.ValidFor == 0 {
		return r, errors.New("--valid-for cannot be zero")
	}
	if f.send != "" {
		r.Kind, err = cred.ParseKind(f.send)
		if err != nil {
			return r, fmt.Errorf("--send: %w", err)
		}
	}
	return r, r.Check(f.issuer != nil)
}

// writeNewFiles writes all of the files or none.
func writeNewFiles(dir string, files []keygen.File) error {
	for i, file := range files {
		err := file.WriteNew(dir)
		if err == nil {
			continue
		}
		for _, written := range files[:i] {
			err = errors.Join(err, os.Remove(filepath.Join(dir, written.Name)))
		}
		if errors.Is(err, fs.ErrExist) {
			return withHint(fmt.Errorf("%s already exists", filepath.Join(dir, file.Name)), "choose another name, or move the old file away")
		}
		return err
	}
	return nil
}
