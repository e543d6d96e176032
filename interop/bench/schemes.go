package bench

import (
	"fmt"
	"strconv"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/ibe"
	"github.com/tarn/tarn/abe/policy"
	"github.com/tarn/tarn/abe/schemes"
)

// schemeRows compares the schemes on one job, and times threshold keys.
func schemeRows(r *runner) {
	counts, committees := []int{1, 6, 20}, [][2]int{{86, 128}, {683, 1024}}
	if r.scale < 0.1 { // even one turn of the largest takes seconds
		counts, committees = counts[:1], [][2]int{{6, 8}}
	}
	for _, scheme := range schemes.All() {
		for _, n := range counts {
			if scheme.Describe().SealsTo != abe.ByIdentity || n == 1 {
				newSchemeJob(scheme, n).report(r)
			}
		}
	}
	fabeoTargetRows(r)
	for _, c := range committees {
		thresholdRows(r, c[0], c[1])
	}
}

// A schemeJob is an empty object for an AND of n attributes, and a key with all n.
type schemeJob struct {
	name   string
	master abe.MasterKey
	public abe.PublicKey
	grant  abe.Grant
	key    abe.UserKey
	to     abe.Address
	object []byte
}

func newSchemeJob(scheme abe.Scheme, n int) *schemeJob {
	var attributes []policy.Attribute
	var leaves []policy.Policy
	var dimensions []policy.Dimension
	for i := range n {
		a := policy.Attribute{Dimension: "D" + strconv.Itoa(i), Value: "v"}
		attributes, leaves = append(attributes, a), append(leaves, policy.Holds(a))
		dimensions = append(dimensions, policy.Dimension{Name: a.Dimension, Values: []policy.Value{{Name: a.Value}}})
	}
	address := func(kinds abe.AddressKind) abe.Address {
		switch {
		case kinds&abe.ByAttributes != 0:
			return abe.Address{Attributes: policy.NewSet(attributes...)}
		case kinds&abe.ByPolicy != 0:
			return abe.Address{Policy: policy.And(leaves...)}
		}
		return abe.Address{Identity: "sensor-17"}
	}

	d := scheme.Describe()
	j := &schemeJob{name: d.ID.String(), grant: abe.Grant{Holder: "reader", Address: address(d.IssuesFor)}, to: address(d.SealsTo)}
	var config abe.Config
	if d.SealsTo != abe.ByIdentity {
		j.name += fmt.Sprintf(", AND of %d", n)
		config.Structure = must(policy.NewStructure(dimensions...))
	}
	j.master = must(scheme.Setup(config))
	if slicer, ok := j.master.(abe.Slicer); ok {
		j.public = must(slicer.Slice(j.to.Policy))
	} else {
		j.public = must(j.master.Public())
	}
	j.seal()
	return j
}

func (j *schemeJob) seal() { j.object = must(abe.SealBytes(nil, j.to, j.public)) }
func (j *schemeJob) open() { must(abe.OpenBytes(j.object, j.key)) }

func (j *schemeJob) issue() (err error) {
	j.key, err = j.master.Issue(j.grant)
	return err
}

func (j *schemeJob) report(r *runner) {
	const budget = 300 * time.Millisecond
	r.add(Row{Name: j.name + ": overhead", Value: exactly(float64(len(j.object))), Unit: "bytes"})
	// A Covercrypt key has a right for every subset of its dimensions.
	if j.master.Info().Scheme == abe.Covercrypt && j.issue() != nil {
		r.add(Row{Name: j.name + ": seal (a key for all is over the limit)", Value: r.interleave(budget, j.seal)[0], Unit: "µs"})
		return
	}
	t := r.interleave(budget, func() { check(j.issue()) }, j.seal, j.open)
	for i, step := range []string{"issue", "seal", "open"} {
		r.add(Row{Name: j.name + ": " + step, Value: t[i], Unit: "µs"})
	}
}

func fabeoTargetRows(r *runner) {
	fabeo, tkn20 := newSchemeJob(must(schemes.ByName("fabeo")), 6), newSchemeJob(must(schemes.ByName("tkn20")), 6)
	check(fabeo.issue())
	check(tkn20.issue())
	t := r.interleave(2*time.Second, fabeo.seal, tkn20.seal, fabeo.open, tkn20.open)
	r.add(Row{Name: fabeo.name + ": seal, against tkn20", Value: t[0], Unit: "µs", Baseline: t[1], Against: "tkn20", Target: atMost(0.2)})
	r.add(Row{Name: fabeo.name + ": open, against tkn20", Value: t[2], Unit: "µs", Baseline: t[3], Against: "tkn20", Target: atMost(1)})
}

// thresholdRows leaves decoding out of both sides.
func thresholdRows(r *runner, t, n int) {
	const identity = "sensor-17"
	shares := must(ibe.Scheme().Deal(abe.Config{Options: map[string]string{"threshold": strconv.Itoa(t), "shares": strconv.Itoa(n)}}))
	public := must(shares[0].Public())
	partials := make([]*ibe.PartialKey, t)
	for i := range partials {
		partials[i] = must(shares[i*n/t].Issue(abe.Grant{Address: abe.Address{Identity: identity}})).(*ibe.PartialKey)
	}
	// Checking all of them in turn takes so long that the machine's load would
	// drift. Each turn checks 16 from across the list instead.
	sample, next := min(t, 16), 0
	times := r.interleave(2*time.Second, func() {
		_, _, err := ibe.Combine(public, identity, partials...)
		check(err)
	}, func() {
		for i := range sample {
			check(partials[(next+i*t/sample)%t].Verify(public))
		}
		next++
	})
	row := Row{
		Name:  fmt.Sprintf("ibe: verify and combine %d of %d partial keys", t, n),
		Value: times[0].times(1e-3), Unit: "ms",
		Baseline: times[1].times(1e-3 * float64(t) / float64(sample)), Against: fmt.Sprintf("verifying each in turn, from samples of %d", sample),
	}
	if t > sample {
		row.Target = atMost(0.2)
	}
	r.add(row)
}
