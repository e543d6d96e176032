// Package bench measures Tarn beside baselines that do the same work.
//
// Times drift from one run to the next, so each target is a ratio between two
// measurements that take turns within one run. Every timing keeps its samples, and
// a verdict rests on their spread.
package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A Group is a set of rows that are measured together.
type Group struct {
	// Name selects the group, and Summary says what it measures.
	Name, Summary string
	// Default says that the group runs when none is named.
	Default bool

	run func(*runner)
}

// Groups returns every group, in the order in which they run.
func Groups() []Group {
	return []Group{
		{"handshake", "each profile against its primitives, and pq-kem and hybrid against TLS", true, handshakeRows},
		{"oscore", "protecting and verifying a message, against its two AEAD calls", true, oscoreRows},
		{"server", "requests a second against a bare loop, and the memory of idle sessions", true, serverRows},
		{"gateway", "handshakes a second, a million requests, 50,000 sessions and a large object", false, gatewayRows},
		{"link", "transfers through a relay that delays, limits and loses, beside the least that it allows", false, linkRows},
		{"covercrypt", "setting up, sealing and opening, against one ristretto255 multiplication", true, covercryptRows},
		{"falcon", "signing and verifying, against ML-DSA-44", true, falconRows},
		{"latte", "each parameter set, beside recorded times of its authors' C", true, latteRows},
		{"stream", "sealing and opening 1 GiB, against bare AES-256-GCM", true, streamRows},
		{"abe", "every scheme on one job, and the experiments of Electronics 2026, 15(3), 697, beside its tables if TARN_VECTORS has them", false, abeRows},
	}
}

// Select returns the named groups, or the default ones if there are no names.
func Select(names ...string) ([]Group, error) {
	var known []string
	for _, g := range Groups() {
		known = append(known, g.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no benchmark %q; there are %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(Groups(), func(g Group) bool {
		return !slices.Contains(names, g.Name) && (len(names) > 0 || !g.Default)
	}), nil
}

// Run measures the group's rows, using only loopback and a temporary folder.
//
// The scale multiplies the time and the amount of work spent on each row. Below
// 1 the figures are rough, and rows that name an amount say what they really used.
func (g Group) Run(ctx context.Context, scale float64) ([]Row, error) {
	r := &runner{ctx: ctx, scale: scale, group: g.Name}
	if err := r.do(g.run); err != nil {
		return nil, err
	}
	return r.rows, nil
}

// do returns the error of a check that fails in measure.
func (r *runner) do(measure func(*runner)) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			err = fmt.Errorf("bench: %s: %w", r.group, p.error)
		default:
			panic(p)
		}
	}()
	measure(r)
	return nil
}

// A runner collects the rows of one group.
type runner struct {
	ctx   context.Context
	scale float64
	group string
	rows  []Row
}

// failure carries an error out of a measured loop, which stays free of error
// plumbing so that it reads like the work that it times.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// must and check may be called only on the goroutine that runs the group.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func (r *runner) add(row Row) {
	row.Group = r.group
	r.rows = append(r.rows, row)
	check(r.ctx.Err())
}

// scaled returns an amount of work under the run's scale, and at least 1.
func (r *runner) scaled(n int) int { return max(1, int(float64(n)*r.scale)) }
