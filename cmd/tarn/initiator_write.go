package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/initiator"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/cmd/tarn/internal/sealing"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/sig"
)

// A payload is content on its way out, with what the command must say and close.
type payload struct {
	initiator.Payload
	protection string // what keeps the content from the gateway
	close      func()
}

// payloadFlags adds the flags that say what to send and whether to seal it
// first, and returns what opens the input.
func payloadFlags(cmd *cobra.Command) func() (*payload, error) {
	in := inputFlag(cmd, "the content")
	address := cmd.Flags().String("seal", "", "seal the content to this `policy`, so that the gateway cannot read it")
	public := pathsFlag(cmd.Flags(), "public", "the authority's public key `file`, for --seal")
	sign, readVersion := signFlag(cmd), versionFlag(cmd, "sign")
	return func() (p *payload, err error) {
		// An empty --seal, as from an unset shell variable, must not mean "unsealed".
		sealed := cmd.Flags().Changed("seal")
		if sealed != (len(*public) > 0) {
			return nil, usagef("--seal and --public go together")
		}
		version, err := readVersion()
		if err != nil {
			return nil, err
		}
		p = &payload{protection: "not sealed by this command"}
		if sealed {
			err = p.sealTo(cmd.Context(), *address, *public, sign)
		} else {
			err = cmp.Or(checkUnsealed(*in), p.signOnly(sign))
		}
		if err != nil {
			return nil, err
		}
		if p.Sealer != nil {
			p.Sealer.Version = version
		}
		content, err := inout.Open(*in)
		if err != nil {
			return nil, err
		}
		p.Content, p.Name, p.Size, p.close = content.File, content.Name, content.Size, content.Release
		return p, nil
	}
}

func (p *payload) sealTo(ctx context.Context, address string, keyFiles []string, sign func() (sig.PrivateKey, error)) error {
	keys, err := loadPublicKeys(keyFiles...)
	if err != nil {
		return err
	}
	to, err := parseSealAddress(address, keys[0])
	if err != nil {
		return err
	}
	p.Series, keys, err = keepCurrent(ctx, to, keyFiles, keys)
	if err != nil {
		return err
	}
	signer, err := sign()
	p.Sealer = &sealing.Sealer{To: to, Keys: keys, Signer: signer}
	p.protection = fmt.Sprintf("sealed with %v (%s)", keys[0].Info().Scheme, keys[0].Info().Protection())
	return err
}

func (p *payload) signOnly(sign func() (sig.PrivateKey, error)) error {
	signer, err := sign()
	if signer != nil {
		p.Sealer, p.protection = &sealing.Sealer{Signer: signer, Clear: true}, "signed, and not sealed"
	}
	return err
}

func (p *payload) send(ctx context.Context, c *initiator.Conn, method coap.Code) (*coap.Response, error) {
	meter := progress.New("sending", -1)
	defer meter.Finish()
	p.Progress = meter.Set
	return c.Send(ctx, method, p.Payload)
}

func newPutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put URL --key FILE --trust PATH",
		Short: "Store an object, sealed or as it is",
		Example: `  tarn initiator put coap://127.0.0.1/objects/vitals --key sensor.key --trust gateway.cred \
      --seal "Role::Medic && Clearance::Secret" --public authority/public.key --in photo.jpg`,
	}
	open, format := payloadFlags(cmd), contentFormatFlag(cmd)
	return initiate(cmd, func(ctx context.Context, c *initiator.Conn) error {
		p, err := open()
		if err != nil {
			return err
		}
		defer p.close()
		p.Format = *format
		resp, err := p.send(ctx, c, coap.PUT)
		if err == nil {
			remarkf("stored %s at %s, %s", c.Target, describePeer(resp.Peer), p.protection)
		}
		return err
	})
}
