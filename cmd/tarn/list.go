package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/cmd/tarn/internal/devicelist"
	"github.com/tarn/tarn/cmd/tarn/internal/inout"
)

// listFlags name a list of devices.
type listFlags struct {
	path, column string
}

func (f *listFlags) add(cmd *cobra.Command, usage string) {
	pathVar(cmd.Flags(), &f.path, "list", kept, usage)
}

// addNamed is add for a list that has a column of names.
func (f *listFlags) addNamed(cmd *cobra.Command, usage string) {
	f.add(cmd, usage)
	cmd.Flags().StringVar(&f.column, "column", "", "the `heading` of the list's column of names (default name, or device)")
}

func (f *listFlags) given() bool { return f.path != "" }

func (f *listFlags) names() devicelist.Column {
	if f.column != "" {
		return devicelist.Column{Headings: []string{f.column}, Named: true}
	}
	return devicelist.Column{Headings: []string{"name", "device name", "device", "device id", "names", "devices"}}
}

func optionalColumn(heading string) devicelist.Column {
	return devicelist.Column{Headings: []string{heading}, Optional: true}
}

func (f *listFlags) read(columns ...devicelist.Column) ([]devicelist.Row, error) {
	in, err := inout.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer in.Release()
	data, err := in.ReadAll(devicelist.MaxSize, nil)
	if err != nil {
		return nil, err
	}
	list, err := devicelist.Parse(data, columns...)
	if err != nil {
		return nil, f.explain(err)
	}
	if n := len(list.Repeats); n > 0 {
		remarkf("rows left out for repeating an earlier one: %d, the first on line %d", n, list.Repeats[0])
	}
	return list.Rows, nil
}

// explain reports a fault of the list that was found before anything was changed.
func (f *listFlags) explain(err error) error {
	name := inout.InputName(f.path)
	if faults, ok := errors.AsType[*devicelist.Faults](err); ok && len(faults.Lines()) > 1 {
		for _, line := range faults.Lines() {
			remarkf("%s: %s", name, line)
		}
	}
	return withHint(fmt.Errorf("%s: %w", name, err), "nothing has been changed")
}
