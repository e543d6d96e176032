package bench

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/latte"
	"github.com/tarn/tarn/sig"
	"github.com/tarn/tarn/sig/falcon"
)

func falconRows(r *runner) {
	message := make([]byte, 64)
	var operations []func()
	for _, scheme := range []sig.Scheme{falcon.Falcon512(), sig.MLDSA44()} {
		key := must(scheme.GenerateKey(rand.Reader))
		public, signature := key.Public(), must(key.Sign(message))
		operations = append(operations, func() { must(key.Sign(message)) }, func() {
			if !public.Verify(message, signature) {
				check(fmt.Errorf("%s refuses its own signature", scheme.Info().Name))
			}
		})
	}
	t := r.interleave(1200*time.Millisecond, operations...)
	r.add(Row{Name: "Falcon-512, sign", Value: t[0], Unit: "µs", Baseline: t[2], Against: "ML-DSA-44", Target: atMost(5)})
	r.add(Row{Name: "Falcon-512, verify", Value: t[1], Unit: "µs", Baseline: t[3], Against: "ML-DSA-44", Target: atMost(2)})
	t = r.interleave(200*time.Millisecond, func() { must(falcon.Falcon512().GenerateKey(rand.Reader)) })
	r.add(Row{Name: "Falcon-512, generate a key", Value: t[0].times(1e-3), Unit: "ms"})
}

// latteInC holds the times of github.com/raykzhao/latte at 581e267, the best of
// several runs on a 2.4 GHz AMD EPYC. Encryption is at the last level, to an
// identity that is hashed already; a public key here remembers its last one.
var latteInC = []struct {
	generate, delegate float64   // ms
	extract            []float64 // ms, at each level
	encrypt, decrypt   float64   // µs
}{
	{109, 0, []float64{0.88}, 48, 62},
	{353, 0, []float64{1.75}, 102, 131},
	{172, 447, []float64{33, 64}, 98, 118},
	{591, 1215, []float64{65, 117}, 172, 210},
}

func latteRows(r *runner) {
	for i, c := range latteInC {
		set := strconv.Itoa(i + 1)
		if i > 0 && r.scale < 0.1 {
			return // making their bases takes seconds, and cannot be scaled
		}
		add := func(what string, value Figure, baseline float64, unit string, target float64) {
			r.add(Row{
				Name: "LATTE-" + set + ", " + what, Value: value, Unit: unit,
				Baseline: exactly(baseline), Against: "the authors' C, in another run on another machine", Target: atMost(target),
			})
		}

		config := abe.Config{Options: map[string]string{"latte-set": set, "allow-weak": "true"}}
		var issuer abe.MasterKey
		add("generate", r.eachRun(func(int) { issuer = must(latte.Scheme().Setup(config)) }), c.generate, "ms", 2)

		var key abe.UserKey
		to := abe.Address{Identity: "north"}
		for level, baseline := range c.extract {
			if level > 0 {
				root := issuer.(abe.Delegator)
				add("delegate", r.eachRun(func(run int) {
					site := "site-" + strconv.Itoa(run) // a root remembers its last site
					issuer, to.Identity = must(root.Delegate(site)), site+"/pump"
				}), c.delegate, "ms", 2)
			}
			t := r.interleave(100*time.Millisecond, func() { key = must(issuer.Issue(abe.Grant{Address: to})) })
			add(fmt.Sprint("extract at level ", level+1), t[0].times(1e-3), baseline, "ms", 2)
		}

		public := must(issuer.Public())
		sealed := must(public.Encapsulate(to))
		t := r.interleave(200*time.Millisecond, func() { must(public.Encapsulate(to)) }, func() { must(key.Decapsulate(sealed.Ciphertext)) })
		add("encrypt", t[0], c.encrypt, "µs", 3)
		add("decrypt", t[1], c.decrypt, "µs", 3)
	}
}

// eachRun returns the times, in milliseconds, of an operation that is too slow to repeat within a turn.
func (r *runner) eachRun(operation func(run int)) (times Figure) {
	for run := range r.turns(400 * time.Millisecond) {
		times.samples = append(times.samples, timeFor(0, func() { operation(run) })/1000)
	}
	return times
}
