package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/gateway/downlink"
)

const queueExample = "coap://127.0.0.1/objects/truck7/downlink"

func newDownlinkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "command",
		Short: "Queue commands for a device, take them, and see what became of them",
		Long: `A backend queues commands at a gateway, and a device takes them when it is awake.
The URL is that of the device's queue: any path under /objects on which both agree.`,
		Example: `  echo defrost | tarn initiator command send ` + queueExample + ` --key backend.key --trust gateway.cred`,
	}
	cmd.AddCommand(newDownlinkSendCommand(), newDownlinkTakeCommand(), newDownlinkStatusCommand(), newDownlinkCancelCommand())
	return cmd
}

// atQueue is initiate for a command whose URL names a queue.
func atQueue(cmd *cobra.Command, action func(ctx context.Context, c *initiator.Conn, queue string) error) *cobra.Command {
	patience := waitFlag(cmd)
	return initiate(cmd, func(ctx context.Context, c *initiator.Conn) error {
		target := c.Collection()
		if target == nil || target.Name == "" {
			return usagef("a queue is at /objects/NAME")
		}
		c.Patience = patience()
		return action(ctx, c, target.Name)
	})
}

func newDownlinkSendCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "send URL --key FILE --trust PATH",
		Short:   "Queue the input as a command, and print its id",
		Example: `  echo defrost | tarn initiator command send ` + queueExample + ` --key backend.key --trust gateway.cred`,
	}
	open := payloadFlags(cmd)
	given := cmd.Flags().String("id", "", "the command's `id`, to make it safe to run this again (default random)")
	return atQueue(cmd, func(ctx context.Context, c *initiator.Conn, queue string) error {
		if err := downlink.CheckID(*given); err != nil && cmd.Flags().Changed("id") {
			return usagef("--id: %v", err)
		}
		p, err := open()
		if err != nil {
			return err
		}
		defer p.close()
		id := cmp.Or(*given, gateway.NewID())
		switch queued, err := c.SendCommand(ctx, queue, id, p.Payload); {
		case err != nil:
			return fmt.Errorf("command %s: %w", id, err)
		case queued:
			remarkf("queued, %s", p.protection)
		default:
			remarkf("a command with that id is in the queue already, and stays as it was")
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
		return err
	})
}

func newDownlinkTakeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "take URL --key FILE --trust PATH --from PATH",
		Short: "Take the commands that wait for this device, and acknowledge each",
		Long: `Take the commands that wait for this device, oldest first, and acknowledge each.

With --exec a program is run for each, with the command on its standard input and
the id in TARN_COMMAND_ID. Its standard output goes to the backend, and any exit
status but 0 marks the command as failed. Otherwise each command is acknowledged
once it has been written to standard output, with a newline if it has none.

A command comes again if the device stops before it is acknowledged.`,
		Example: `  tarn initiator command take ` + queueExample + ` --key truck7.key --trust gateway.cred \
      --from backend.cred --exec ./obey`,
	}
	from := pathsFlag(cmd.Flags(), "from", "take commands from the credentials at `path`, file or folder; repeat for several")
	program := pathFlag(cmd.Flags(), "exec", kept, "run the program in `file` for each command")
	loadOpener := openFlags(cmd)
	requireFlags(cmd, "from")
	return atQueue(cmd, func(ctx context.Context, c *initiator.Conn, queue string) error {
		backends, err := loadFingerprints(*from...)
		if err != nil {
			return err
		}
		var r initiator.Reception
		if err := loadOpener(&r); err != nil {
			return err
		}
		do := initiator.WriteCommands(cmd.OutOrStdout())
		if *program != "" {
			do = initiator.RunCommands(*program, os.Stderr)
		}
		device := downlink.Device{Client: c.Client, Queue: queue, Backends: backends}
		taken, err := device.Take(ctx, c.OpenCommands(queue, r.Opener, do))
		if err == nil || taken > 0 {
			remarkf("commands acknowledged: %d", taken)
		}
		return err
	})
}

func newDownlinkStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status URL --key FILE --trust PATH --device FILE",
		Short: "Show which commands a device has acknowledged, and remove those",
		Long: `Print a line for each command that this key has queued: its id, whether it is
waiting, done or failed, since when, and the device's output. A command that is done
or failed is removed from the queue once its line is written, unless --keep is given.`,
		Example: `  tarn initiator command status ` + queueExample + ` --key backend.key --trust gateway.cred --device truck7.cred`,
	}
	device := pathFlag(cmd.Flags(), "device", kept, "believe only the device with the credential in `file`")
	keep := cmd.Flags().Bool("keep", false, "leave acknowledged commands in the queue")
	asJSON := cmd.Flags().Bool("json", false, "print each line as JSON")
	requireFlags(cmd, "device")
	return atQueue(cmd, func(ctx context.Context, c *initiator.Conn, queue string) error {
		devices, err := loadFingerprints(*device)
		if err != nil {
			return err
		}
		if len(devices) > 1 {
			return usagef("%s has %d credentials, and a queue is for one device", *device, len(devices))
		}
		show := func(s downlink.Status) error { return initiator.WriteStatus(cmd.OutOrStdout(), s, *asJSON) }
		backend := downlink.Backend{Client: c.Client, Queue: queue, Device: devices[0]}
		if !*keep {
			return backend.Collect(ctx, show)
		}
		all, err := backend.Status(ctx)
		for _, s := range all {
			err = cmp.Or(err, show(s))
		}
		return err
	})
}

func newDownlinkCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cancel URL --key FILE --trust PATH --id ID",
		Short:   "Remove a command from the queue, though the device may have it already",
		Example: `  tarn initiator command cancel ` + queueExample + ` --key backend.key --trust gateway.cred --id defrost-1`,
	}
	id := cmd.Flags().String("id", "", "the command's `id`")
	requireFlags(cmd, "id")
	return atQueue(cmd, func(ctx context.Context, c *initiator.Conn, queue string) error {
		err := (&downlink.Backend{Client: c.Client, Queue: queue}).Cancel(ctx, *id)
		if err == nil {
			remarkf("removed command %s", *id)
		}
		return err
	})
}

// loadFingerprints returns those of the valid credentials at paths, of which there is at least one.
func loadFingerprints(paths ...string) (fingerprints []cred.Fingerprint, _ error) {
	if err := refuseSealingFiles(paths...); err != nil {
		return nil, err
	}
	trust, err := keyfile.LoadTrust(paths...)
	if err != nil {
		return nil, err
	}
	for _, c := range trust.Credentials() {
		if trust.Check(c) == nil {
			fingerprints = append(fingerprints, c.Fingerprint())
		}
	}
	if len(fingerprints) == 0 {
		return nil, withHint(fmt.Errorf("%s: no valid credential of a peer is there", strings.Join(paths, ", ")), "give the peer's own .cred file, not its CA's")
	}
	return fingerprints, nil
}
