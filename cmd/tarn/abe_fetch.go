package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/schemes"
	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/gateway/keyfetch"
	"github.com/tarn/tarn/internal/text/units"
)

func newABEFetchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fetch URL --key FILE --trust PATH --out FILE",
		Short: "Fetch this device's key, or a public key, and keep it current",
		Long: `Fetch from a "tarn responder --authority", whose credential --trust names. The URL
ends in /abe/key for the key that this device is enrolled for, or in /abe/public
for the public key.

A second file, whose name ends in .source, remembers where the key came from. The
commands that use the key then keep it current by themselves, and go on with the
key that they have while the authority is out of reach. Remove that file to stop
this, or fetch again to change the authority's address or credential.`,
		Example: `  tarn abe fetch coap://127.0.0.1/abe/key --key medic.key --trust authority.cred --out medic.abekey
  tarn abe fetch coap://127.0.0.1/abe/public --policy Role::Medic --key sensor.key --trust authority.cred --out sensor.pub`,
	}
	readPolicies, out := policiesFlag(cmd), keyOutputFlags(cmd)
	interval, timeout := units.Duration(keyfetch.DefaultInterval), units.Duration(keyfetch.DefaultTimeout)
	cmd.Flags().Var(&interval, "check-every", "the `duration` after which a running command asks again whether the key is current")
	cmd.Flags().Var(&timeout, "check-timeout", "the longest `duration` that a starting command waits for the answer")
	return initiate(cmd, func(ctx context.Context, c *initiator.Conn) error {
		if interval <= 0 || timeout <= 0 {
			return usagef("--check-every and --check-timeout need a time above zero")
		}
		policies, err := readPolicies()
		if err != nil {
			return err
		}
		if err := showKeyFile(ctx, c, out.path); err != nil {
			return err
		}
		key, err := c.FetchKey(ctx, policies)
		if err != nil {
			return err
		}
		if err := storeKey(out, key); err != nil || !holdsFetchableKey(out.path) {
			return err
		}
		if err := c.RememberSource(ctx, out.path, time.Duration(interval), time.Duration(timeout)); errors.Is(err, errors.ErrUnsupported) {
			remarkf("warning: %s is not kept current: %v", out.path, err)
		} else if err != nil {
			return err
		}
		return showKeyFile(ctx, c, out.path)
	})
}

func holdsFetchableKey(path string) bool {
	if (inout.Output{Path: path}).IsStream() {
		return false
	}
	kind := kindOfFile(path)
	return kind == abe.KindPublicKey || kind == abe.KindUserKey
}

// showKeyFile lets the authority see the revision of the key at path, if there is one.
func showKeyFile(ctx context.Context, c *initiator.Conn, path string) error {
	if !holdsFetchableKey(path) {
		return nil
	}
	if key, err := inspectKeyFile(path); err == nil { // a damaged one is refused when it is to be replaced
		return c.ShowKey(ctx, key)
	}
	return nil
}

func newKeeper(paths []string) *keyfetch.Keeper {
	return &keyfetch.Keeper{Paths: paths, Schemes: schemes.All(), Logf: remarkf}
}

// keepCurrent makes a series of the keys that were loaded from paths. If any was fetched, it
// returns the keys as they are after a check, and the series goes on checking until ctx ends.
func keepCurrent(ctx context.Context, to abe.Address, paths []string, loaded []abe.PublicKey) (*abe.Series, []abe.PublicKey, error) {
	keeper := newKeeper(paths)
	if !keeper.Fetched() {
		return &abe.Series{To: to, Keys: func() ([]abe.PublicKey, error) { return loadPublicKeys(paths...) }}, loaded, nil
	}
	series := keeper.Series(ctx, to)
	keys, err := series.Keys()
	return series, keys, err
}
