package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/internal/file/safefile"
)

func newABEOpenCommand() *cobra.Command {
	var (
		keyPaths []string
		stream   streamFlags
	)
	cmd := &cobra.Command{
		Use:   "open --key FILE",
		Short: "Open a sealed object, or a file of readings",
		Long: `Open a sealed object, or a file of readings from "tarn abe seal --lines", or a
collection that "tarn initiator get" fetched without --open. The exit status is 3
if the key does not open it, or a required signature is missing.

A file named by --out appears only once the whole object has been checked.
Standard output gets each 64 KiB as it is checked, so look at the exit status
before trusting that the content is whole. With --signer nothing at all is
written until the signature has verified. The name and the time that it binds are
shown, and --name and --signed-since check them.`,
		Example: `  tarn abe open --key medic.abekey --in photo.sealed --out copy.jpg
  tarn abe open --key medic.abekey --signer sensor.cred --in photo.sealed --out copy.jpg`,
		Args: operands(),
	}
	pathsVar(cmd.Flags(), &keyPaths, "key", "the reader's key `file`; repeat to try several, or to join the parts of one")
	stream.add(cmd, "the sealed object", "the content")
	newOpener, loadKeys := originFlags(cmd), rememberFlag(cmd)
	readName := boundNameFlag(cmd, "signer", "require that the object was signed for this `name`, such as /objects/firmware")
	requireFlags(cmd, "key")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opener, err := newOpener()
		if err != nil {
			return err
		}
		opener.Name, err = readName()
		if err != nil {
			return err
		}
		if opener.Name != "" && opener.Since.IsZero() { // a signature with no name does not meet --name
			opener.Since = earliestSigning
		}
		opener.Keys, _, err = loadKeys(keyPaths)
		if err != nil {
			return err
		}
		var description string
		err = stream.run("opening", safefile.Secret, func(dst io.Writer, src io.Reader, name string) (err error) {
			description, err = opener.File(dst, src)
			return inFile(name, err)
		})
		if err == nil {
			remarkf("opened: %s", description)
		}
		return err
	}
	return cmd
}
