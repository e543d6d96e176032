package main

import (
	"errors"
	"fmt"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/authority"
	"github.com/tarn/tarn/cmd/tarn/internal/devicelist"
)

// enrolList enrols every device in a list, or none.
func (f *enrolFlags) enrolList(a *authority.Authority) (report authority.Report, err error) {
	if f.request.Name != "" {
		return report, usagef("the names are in the list, so --list takes no --name")
	}
	rows, err := f.list.read(f.list.names(), optionalColumn("policy"), optionalColumn("attributes"), optionalColumn("identity"))
	if err != nil {
		return report, err
	}
	credentials, err := devicelist.LoadCredentials(f.cred)
	if err != nil {
		return report, err
	}
	var faults devicelist.Faults
	var enrolments []authority.Enrolment
	sealers, classical := 0, 0
	for _, row := range rows {
		c, err := credentials.Named(row.Cells[0])
		if err != nil {
			faults.Add(row.Line, err)
			continue
		}
		e, err := f.enrolmentFor(row, a.Scheme())
		faults.Add(row.Line, err)
		e.Peer = c.Fingerprint().String()
		enrolments = append(enrolments, e)
		if e.Sealer {
			sealers++
		}
		if !c.PostQuantum() {
			classical++
		}
	}
	if err := faults.Err(); err != nil {
		return report, f.list.explain(err)
	}
	report, err = a.EnrolAll(enrolments)
	if fault, ok := errors.AsType[*authority.EnrolmentError](err); ok {
		return report, f.list.explain(fmt.Errorf("line %d: %w", rows[fault.Index].Line, f.explain(enrolments[fault.Index].Name, fault.Err)))
	} else if err != nil {
		return report, err
	}
	remarkf("devices enrolled: %d, of which as sealers: %d", len(enrolments), sealers)
	if report.PostQuantum && classical > 0 {
		remarkf("warning: %d of the credentials are not post-quantum, so a responder will not send them this authority's keys", classical)
	}
	return report, nil
}

// enrolmentFor takes the flags for a row that has no address of its own.
func (f *enrolFlags) enrolmentFor(row devicelist.Row, scheme abe.Description) (e authority.Enrolment, err error) {
	e.Request = f.request.Request
	e.Name = row.Cells[0]
	own := addressFlags{policy: row.Cells[1], attributes: row.Cells[2], identity: row.Cells[3]}
	if own == (addressFlags{}) {
		e.Sealer = f.sealer
		return e, nil
	}
	e.Address, err = own.parse(scheme.ID, scheme.IssuesFor)
	return e, err
}
