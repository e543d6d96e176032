package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tarn/tarn/cmd/tarn/internal/export"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/file/safefile"
)

// The formats for Tarn's own firmware. The others are for other stacks.
const formatBlob, formatGo export.Format = "blob", "go"

type exportFlags struct {
	format *export.Format
	out    *keyOutput

	part    *export.Part
	send    *cred.Kind
	private bool

	trust             []string
	seal, public, pkg string
}

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export FILE --format cbor|hex|diag|c|pem|blob|go",
		Short: "Write a credential or key for another stack, or a device's keys for its firmware",
		Long: `Write the credential of a key or credential file as other stacks take it. "cbor"
is CRED_x, byte for byte; "hex", "diag" and "c" are the same bytes in hexadecimal,
in diagnostic notation and as a C array. --part chooses ID_CRED_x, the public key or
a certificate's DER instead. Nothing secret is written without --private-key.
A key is bare in "hex" and "c", a COSE_Key in "cbor" and "diag", and as OpenSSL has it in "pem".

"blob" and "go" write all that a microcontroller with Tarn's firmware needs: its
secret key, its gateway's credential and, if it seals, a policy with the public key
for it. A blob is flashed beside the firmware, and Go source is compiled into it.`,
		Example: `  tarn export gateway.cred --format hex
  tarn export gateway.cred --part id --send kccs --format diag
  tarn export sensor.key --private-key --format c --out sensor_key.h
  tarn export sensor.key --trust gateway.cred --seal Role::Medic --public sensor.pub --format blob --out sensor.bin`,
		Args: operands("FILE"),
	}
	var f exportFlags
	flags := cmd.Flags()
	f.format = addChoiceFlag(cmd, "format", "a form for another stack, or a blob or Go source for the firmware",
		[]string{"cbor", "hex", "diag", "c", "pem", "blob", "go"}, export.CBOR, export.Hex, export.Diag, export.C, export.PEM, formatBlob, formatGo)
	f.part = addChoiceFlag(cmd, "part", "write CRED_x (the default), ID_CRED_x, the public key, or the certificate in DER",
		[]string{"credential", "id", "public-key", "certificate"}, export.Credential, export.ID, export.PublicKey, export.Certificate)
	f.send = addChoiceFlag(cmd, "send", "the kind of ID_CRED_x for --part id (default the key's own)",
		[]string{"kid", "kccs", "x5t", "x5chain"}, cred.KID, cred.KCCS, cred.X5T, cred.X5Chain)
	flags.BoolVar(&f.private, "private-key", false, "write the SECRET private key, unencrypted")
	f.out = keyOutputFlags(cmd)
	pathsVar(flags, &f.trust, "trust", "the gateway's credential, in this `file`")
	flags.StringVar(&f.seal, "seal", "", "the device seals its readings to this `policy`")
	pathVar(flags, &f.public, "public", kept, "the authority's public key for --seal, or better a slice of it, in this `file`")
	flags.StringVar(&f.pkg, "package", "main", "`name` of the package of the Go source")
	requireFlags(cmd, "format")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		if err := f.check(cmd); err != nil {
			return err
		}
		if writer := writerOf(cmd, path, ""); writer != "" {
			return withHint(usagef("--%s would overwrite %s, which is being exported", writer, path), "write to another file")
		}
		switch *f.format {
		case formatBlob:
			return f.out.writeSecret(func() ([]byte, error) { return f.blob(path) })
		case formatGo:
			return f.out.writeSecret(func() ([]byte, error) { return f.goSource(path) })
		}
		return f.forOtherStack(path)
	}
	return cmd
}

// check refuses a flag that would have no effect.
func (f *exportFlags) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	foreign := []string{"trust", "seal", "public", "package"}
	if *f.format == formatBlob || *f.format == formatGo {
		foreign = []string{"part", "send", "private-key"}
	}
	for _, name := range foreign {
		if given(name) {
			return usagef("--%s does not go with --format %s", name, *f.format)
		}
	}
	switch {
	case given("seal") != given("public"):
		return usagef("--seal and --public go together")
	case f.private && given("part"):
		return usagef("give --private-key or --part, not both")
	case given("send") && *f.part != export.ID:
		return usagef("--send is for --part id")
	}
	return nil
}

func (f *exportFlags) forOtherStack(path string) error {
	part, perm := *f.part, safefile.Public
	if f.private {
		part, perm = export.PrivateKey, safefile.Secret
	}
	toTerminal := inout.IsStandard(f.out.path) && term.IsTerminal(int(os.Stdout.Fd()))
	if toTerminal && f.private && f.out.path == "" {
		return withHint(usagef("the private key is not shown on a terminal unasked"), `give --out FILE, or "--out -" to see it`)
	}
	identity, err := export.Load(path, *f.send)
	if err != nil {
		return err
	}
	data, err := identity.Encode(part, *f.format)
	if err != nil {
		return inFile(path, err)
	}
	if toTerminal && *f.format != export.CBOR {
		err = inout.Write(f.out.path, perm, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	} else {
		err = f.out.write(perm, nil, func() ([]byte, error) { return data, nil })
	}
	if err == nil {
		remarkf("%s", identity.Describe(part, *f.format))
	}
	return err
}
