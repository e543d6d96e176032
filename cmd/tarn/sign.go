package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/internal/file/safefile"
)

func newSignCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sign --sign FILE --name PATH",
		Short: "Sign a file, such as firmware, without sealing it",
		Long: `Sign a file, such as firmware, without sealing it. Anyone can read the result, and
checking it takes only the signer's credential. Store it under its name with
"tarn initiator put", which can also sign for itself.`,
		Example: `  tarn sign --sign vendor.key --name /objects/firmware --version 7 --in image.bin --out image.signed`,
		Args:    operands(),
	}
	var stream streamFlags
	stream.add(cmd, "the content", "the signed file")
	newSealer := signatureFlags(cmd, "the `name` that a gateway will keep it under, such as /objects/firmware")
	requireFlags(cmd, "sign", "name")

	cmd.RunE = func(*cobra.Command, []string) error {
		sealer, err := newSealer()
		if err != nil {
			return err
		}
		sealer.Clear = true
		return stream.run("signing", safefile.Public, func(dst io.Writer, src io.Reader, _ string) error {
			signed, header, err := sealer.Reader(src)
			if err != nil {
				return err
			}
			if _, err := io.Copy(dst, signed); err != nil {
				return err
			}
			remarkf("signed %v; not sealed", header.Binding)
			return nil
		})
	}
	return cmd
}

func newVerifyFileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify --signer PATH",
		Short: "Check a file that is signed and not sealed, and write its content",
		Long: `Check a file from "tarn sign", and write its content. Nothing is written until the
signature has verified. The exit status is 3 if it does not, or if the file has
another name, or an older version or time, than the flags require.`,
		Example: `  tarn verify --signer vendor.cred --name /objects/firmware --min-version 7 --in image.signed --out image.bin`,
		Args:    operands(),
	}
	var stream streamFlags
	stream.add(cmd, "the signed file", "the content")
	newOpener := originFlags(cmd)
	readName := boundNameFlag(cmd, "signer", "require that the file was signed for this `name`, such as /objects/firmware")
	requireFlags(cmd, "signer")

	cmd.RunE = func(*cobra.Command, []string) error {
		opener, err := newOpener()
		if err != nil {
			return err
		}
		opener.Name, err = readName()
		if err != nil {
			return err
		}
		var description string
		err = stream.run("verifying", safefile.Public, func(dst io.Writer, src io.Reader, name string) (err error) {
			description, err = opener.Object(dst, src)
			return inFile(name, err)
		})
		if err == nil {
			remarkf("verified: %s", description)
		}
		return err
	}
	return cmd
}
