// Package bench measures Tarn beside baselines that do the same work.
//
// Times drift from one run to the next, so each target is a ratio between two
// measurements that take turns within one run. Every timing keeps its samples, and
// a verdict rests on their spread. That is the quartiles or, with fewer than 12
// samples, the least and the greatest. Fewer than five samples give no verdict.
//
// # What is compared
//
//   - A handshake is both sides, in memory, with fresh ephemeral keys, as far as the
//     OSCORE parameters. Its baseline is the public-key, hash, KDF and AEAD calls that a
//     real handshake was seen to make. ML-DSA signs a new message each time.
//   - TLS has P-256 certificates and no tickets. crypto/tls has no raw public keys, so
//     it sends and parses a certificate where EDHOC sends a kid. The rows with pinned
//     keys run on one core; in the row with a CA, TLS's two sides may overlap. X-Wing
//     keys have no X.509 form, so no row has the profile hybrid under a CA.
//   - OSCORE with AES-GCM has no target, since its ratio weighs Go's allocator against
//     very little cipher. AES-CCM is the default.
//   - The server answers protected requests from 50 ports over loopback UDP, beside a
//     loop that only decodes and encodes with the same codec. The load comes from the
//     same process and cores.
//   - A handshake over UDP has a new client and socket, two OSCORE contexts and a stored
//     record, none of which its baseline in memory has.
//   - Idle sessions all have one peer, so a credential is not counted. The cached replies
//     of their handshakes are, until those expire, which weighs more with few sessions.
//   - A put of a large object ends with a sync to the disk, so its time varies widely.
//   - On a lossy link the window stays at a few blocks, because congestion control must
//     take every loss for a full queue.
//   - Streaming leaves out the time that the source and the sink spend copying, since
//     the baseline has none.
//
// The group abe shows a paper's figures beside Tarn's if TARN_VECTORS names a folder
// with abe/paper-tables.json. For tables 11 to 13 and the two scenarios it takes as many
// dimensions as the policy has attributes, which is Tarn's choice. The published
// Covercrypt times look like those of an unoptimised build, so they show no speed-up.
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
