package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/sizereport"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/internal/text/units"
	"github.com/tarn/tarn/interop/link"
)

func newSizesLinkCommand() *cobra.Command {
	var known strings.Builder
	for _, l := range link.All() {
		fmt.Fprintf(&known, "\n  %-12s %s", l.Name, l.Description)
	}
	cmd := &cobra.Command{
		Use:   "link [LINK...]",
		Short: "Show what handshakes cost on a constrained link",
		Long: `Run Tarn's client against its server, and put the datagrams that they send on a
model of a link: by default on each of these, where "lorawan" means all its rates.
` + known.String() + `

--mtu and --rate describe a link of your own, and --loss and --delay apply to any.
With a voltage and currents, it adds the device's energy. A row counts all that
"tarn initiator handshake" sends, the request that confirms the session included.
docs/sizes.md has each model's formula and source.`,
		Example: `  tarn sizes link 802.15.4 ble
  tarn sizes link lorawan --profile classic,pq-kem
  tarn sizes link ble --connection-interval 50ms --loss 0.01 --voltage 3 --tx-current 5 --rx-current 5
  tarn sizes link --mtu 256 --rate 9600 --delay 250ms --loss 0.05`,
	}
	var handshakes handshakeFlags
	var links linkFlags
	handshakes.add(cmd)
	links.add(cmd)
	show := formatFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		selection, err := handshakes.selection(cmd)
		if err != nil {
			return err
		}
		over, err := links.choose(cmd, names, link.All())
		if err != nil {
			return err
		}
		rows, err := selection.OnLinks(over)
		if err != nil {
			return err
		}
		return show(rows)
	}
	return cmd
}

// linkFlags describe a link of the user's own, the conditions on any link, and the device.
type linkFlags struct {
	own             link.Parameters
	loss            float64
	delay, interval units.Duration
	blockSize       int
	voltage         float64
	milliamperes    struct{ transmit, receive, compute, idle float64 }
}

func (f *linkFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	intVar(flags, &f.blockSize, "block-size", 0, "`bytes` in each block: a power of two from 16 to 1024 (default the largest that fits)")
	intVar(flags, &f.own.MTU, "mtu", 1232, "your link's largest UDP payload, in `bytes`")
	intVar(flags, &f.own.Overhead, "frame-overhead", 0, "the `bytes` that your link adds to each datagram")
	flags.Float64Var(&f.own.Rate, "rate", 0, "your link's rate, in `bits` a second")
	flags.Var(&f.delay, "delay", "each link's delay one way, as a `duration` such as 250ms")
	flags.Float64Var(&f.loss, "loss", 0, "the `fraction` of frames that each link loses")
	flags.Var(&f.interval, "connection-interval", "the `duration` between Bluetooth LE's connection events, from 7.5ms to 4s")
	flags.Float64Var(&f.voltage, "voltage", 0, "the device's supply in `volts`, for its energy")
	flags.Float64Var(&f.milliamperes.transmit, "tx-current", 0, "the `mA` that the device draws while it transmits")
	flags.Float64Var(&f.milliamperes.receive, "rx-current", 0, "the `mA` that the device draws while it receives")
	flags.Float64Var(&f.milliamperes.idle, "idle-current", 0, "the mean `mA` that the device draws while it waits")
}

// choose returns the named links, and the user's own if any flag describes one. If
// there are neither, it takes the fallback.
func (f *linkFlags) choose(cmd *cobra.Command, names []string, fallback []link.Link) (sizereport.Carriage, error) {
	given := func(flags ...string) bool { return slices.ContainsFunc(flags, cmd.Flags().Changed) }
	over := sizereport.Carriage{BlockSize: f.blockSize}
	if err := (coap.Transmission{BlockSize: f.blockSize}).Validate(); err != nil {
		return over, withStatus(err, exitUsage)
	}
	if given("mtu", "frame-overhead") && !given("rate") {
		return over, usagef("a link of your own needs --rate")
	}
	var err error
	over.Links, err = f.links(names, given("rate"), fallback)
	if err != nil {
		return over, withStatus(err, exitUsage)
	}
	energy := given("voltage", "tx-current", "rx-current", "idle-current", "cpu-current")
	switch {
	case over.Links == nil && (energy || given("loss", "delay")):
		return over, usagef("loss, delay and energy need a link: name one, or describe your own with --rate")
	case given("connection-interval") && !slices.ContainsFunc(over.Links, func(l link.Link) bool { return l.HasConnectionEvents }):
		return over, usagef("--connection-interval is for the links ble and ble-4.0")
	case energy:
		mA := f.milliamperes
		over.Device = link.Device{Voltage: f.voltage, Transmit: mA.transmit / 1000, Receive: mA.receive / 1000, Compute: mA.compute / 1000, Idle: mA.idle / 1000}
		if err := over.Device.Validate(); err != nil {
			return over, usagef("--voltage, --tx-current and --rx-current: %w", err)
		}
	}
	return over, nil
}

func (f *linkFlags) links(names []string, withOwn bool, fallback []link.Link) (chosen []link.Link, err error) {
	for _, name := range names {
		found, err := link.ByName(name)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, found...)
	}
	if withOwn {
		own, err := link.Custom(f.own)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, own)
	}
	if chosen == nil {
		chosen = fallback
	}
	conditions := link.Conditions{Delay: time.Duration(f.delay), Loss: f.loss, ConnectionInterval: time.Duration(f.interval)}
	for i := range chosen {
		chosen[i], err = chosen[i].Under(conditions)
		if err != nil {
			return nil, err
		}
	}
	return chosen, nil
}
