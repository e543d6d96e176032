package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/gateway"
)

// contentFormats are the numbers that readings usually have, from the CoRE parameters registry.
var contentFormats = map[string]uint16{
	"text/plain":               0,
	"application/octet-stream": 42,
	"application/json":         50,
	"application/cbor":         60,
	"application/senml+json":   110,
	"application/senml+cbor":   112,
}

// contentFormatFlag adds --content-format.
func contentFormatFlag(cmd *cobra.Command) *gateway.Format {
	format := new(gateway.Format)
	cmd.Flags().Var((*formatValue)(format), "content-format",
		"say what the content is, before any sealing: a CoAP Content-Format `number`, or a type such as application/json")
	return format
}

type formatValue gateway.Format

func (v *formatValue) Type() string { return "format" }

func (v *formatValue) String() string {
	if !v.Stated {
		return ""
	}
	return strconv.Itoa(int(v.Number))
}

func (v *formatValue) Set(text string) error {
	number, named := contentFormats[strings.ToLower(text)]
	if !named {
		n, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return fmt.Errorf("%q is not a number from 0 to 65535, nor a type that is known here, such as application/json", text)
		}
		number = uint16(n)
	}
	*v = formatValue{Number: number, Stated: true}
	return nil
}
