package sizereport

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/table"
	"github.com/tarn/tarn/interop/link"
	"github.com/tarn/tarn/interop/sizes"
)

// A Case is an Access with a name for its row.
type Case struct {
	Name string
	sizes.Access
}

// shapes returns, for each count, the policy that needs all of that many
// attributes and the one that needs any.
func shapes(counts []int) (cases []Case) {
	for _, n := range counts {
		cases = append(cases, Case{fmt.Sprint("all of ", n), sizes.AllOf(n)})
	}
	for _, n := range counts {
		if n > 1 {
			cases = append(cases, Case{fmt.Sprint("any of ", n), sizes.AnyOf(n)})
		}
	}
	return cases
}

// A Subject is what a row about sealing is about.
type Subject struct {
	Scheme      string `json:"scheme"`
	Policy      string `json:"policy"`
	PolicySize  int    `json:"policy_size"`
	PostQuantum bool   `json:"post_quantum"`
}

func (s Subject) cells(known bool) []table.Cell {
	protection := map[bool]string{true: "yes", false: "no"}[s.PostQuantum]
	if !known {
		protection = ""
	}
	return []table.Cell{table.Text(s.Scheme), table.Text(s.Policy), table.Text(protection)}
}

var subjectHeader = []string{"scheme", "policy", "post-quantum"}

// eachSealer sets up each scheme for each case. An identity has no attributes, so
// such a scheme is set up once. If none can seal, it returns why the first cannot.
func eachSealer(schemes []abe.Scheme, cases []Case, visit func(Subject, *sizes.Sealer, error)) (first error) {
	sealed := false
	for _, scheme := range schemes {
		for _, c := range cases {
			subject := Subject{Scheme: scheme.Describe().ID.String(), Policy: c.Name, PolicySize: len(slices.Collect(c.Policy.Leaves()))}
			byIdentity := scheme.Describe().SealsTo == abe.ByIdentity
			if byIdentity {
				subject.Policy, subject.PolicySize = "one identity", 0
			}
			sealer, err := sizes.NewSealer(scheme, c.Access)
			subject.PostQuantum = err == nil && sealer.PostQuantum()
			if sealed = sealed || err == nil; err != nil && first == nil {
				first = fmt.Errorf("%s: %w", subject.Scheme, err)
			}
			if visit(subject, sealer, err); byIdentity {
				break
			}
		}
	}
	if sealed {
		return nil
	}
	return first
}

// A Sealed is one row of SealedSizes. A figure that the scheme refuses is absent.
type Sealed struct {
	Subject
	Overhead   int    `json:"overhead,omitempty"`
	PublicKey  int    `json:"public_key_size,omitempty"`
	SealingKey int    `json:"policy_key_size,omitempty"`
	UserKey    int    `json:"user_key_size,omitempty"`
	Problem    string `json:"problem,omitempty"`
}

// SealedSizes is the report of objects and keys.
type SealedSizes []Sealed

// MeasureSealed seals under each scheme and case. It fails only if none can seal.
func MeasureSealed(schemes []abe.Scheme, cases []Case) (rows SealedSizes, _ error) {
	err := eachSealer(schemes, cases, func(subject Subject, s *sizes.Sealer, err error) {
		row := Sealed{Subject: subject}
		if err == nil {
			var publicErr, sealingErr, userErr error
			row.Overhead = s.Overhead()
			row.PublicKey, publicErr = s.PublicKey()
			row.SealingKey, sealingErr = s.SealingKey()
			row.UserKey, userErr = s.UserKey()
			if err = errors.Join(publicErr, sealingErr, userErr); errors.Is(publicErr, abe.ErrTooLarge) && userErr != nil {
				err = errors.New("the whole public key and the user key are over the scheme's limit")
			}
		}
		if err != nil {
			row.Problem = err.Error()
		}
		rows = append(rows, row)
	})
	return rows, err
}

// Table implements Report.
func (rows SealedSizes) Table() *table.Table {
	t := &table.Table{Header: slices.Concat(subjectHeader, []string{"overhead", "public key", "for this policy", "user key", "note"})}
	for _, r := range rows {
		t.Add(append(r.cells(r.Overhead > 0), optional(r.Overhead), optional(r.PublicKey), optional(r.SealingKey), optional(r.UserKey), table.Text(r.Problem))...)
	}
	return t
}

// A Delivered is one row of Deliveries.
type Delivered struct {
	Subject
	Profile     string `json:"profile"`
	Series      bool   `json:"series"`
	Readings    int    `json:"readings"`
	ReadingSize int    `json:"reading_size"`
	Sealed      int64  `json:"sealed_bytes"`
	Transfer
}

// Deliveries is the report of the whole cost of some readings.
type Deliveries []Delivered

// Deliver posts the readings under each scheme and case, alone and as a series,
// over each link or, if there is none, over no particular one. It fails only
// if the handshake is impossible, or no scheme can seal.
func Deliver(schemes []abe.Scheme, cases []Case, d sizes.Delivery, over Carriage) (rows Deliveries, _ error) {
	if _, err := sizes.Measure(d.Setup); err != nil {
		return nil, err
	}
	err := eachSealer(schemes, cases, func(subject Subject, s *sizes.Sealer, err error) {
		for _, d.Series = range []bool{false, true} {
			row := Delivered{Subject: subject, Profile: d.Profile.String(), Series: d.Series, Readings: d.Readings, ReadingSize: d.ReadingSize}
			run := remembered(func(blockSize int) (sent []link.Datagram, runErr error) {
				if err != nil {
					return nil, err
				}
				sent, row.Sealed, runErr = s.Deliver(d, blockSize)
				return sent, runErr
			})
			for _, l := range over.linksOrNone() {
				row.Transfer = over.transfer(l, run)
				rows = append(rows, row)
			}
		}
	})
	return rows, err
}

// Table implements Report.
func (rows Deliveries) Table() *table.Table {
	t := &table.Table{Header: slices.Concat(subjectHeader, []string{"sent", "link", "sealed bytes"}, transferHeader, []string{"per reading", "note"})}
	for _, r := range rows {
		form := map[bool]string{true: "as a series", false: "alone"}[r.Series]
		t.Add(slices.Concat(
			r.Subject.cells(r.Sealed > 0), []table.Cell{table.Text(form), table.Text(r.Link), optional(r.Sealed)},
			r.Transfer.cells(), []table.Cell{optional(r.Bytes / int64(r.Readings)), table.Text(r.Problem)})...)
	}
	return t
}
