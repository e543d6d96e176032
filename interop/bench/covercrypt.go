package bench

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/gtank/ristretto255"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/policy"
)

// covercryptRows prices hybrid Covercrypt in variable-base multiplications. A
// warm key has been used before; a cold one is parsed for each operation.
func covercryptRows(r *runner) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // the baseline has one core

	uniform := bytes.Repeat([]byte{0xa5}, 64)
	scalar, point := must(ristretto255.NewScalar().SetUniformBytes(uniform)), must(ristretto255.NewIdentityElement().SetUniformBytes(uniform))
	row := func(name string, units int, target Target, operation func()) {
		for range 5 { // tables are built after a few uses
			operation()
		}
		t := r.interleave(500*time.Millisecond, operation, func() { point.ScalarMult(scalar, point) })
		r.add(Row{Name: "Covercrypt, " + name, Value: t[0].times(1 / float64(units)), Unit: "µs", Baseline: t[1], Against: "one ristretto255 multiplication", Target: target})
	}

	small := must(covercrypt.Scheme().Setup(abe.Config{Structure: squareStructure(3)}))
	row("set up a right", 4*4*4, atMost(0.9), func() { must(small.Public()) })

	master := must(covercrypt.Scheme().Setup(abe.Config{Structure: squareStructure(6)}))
	to, other := firstValues(1, " && "), abe.Address{Policy: policy.MustParse("Dim0::Val1")}
	publicFile := must(abe.MarshalKey(must(master.(abe.Slicer).Slice(to.Policy, other.Policy))))
	coldPublic := func() abe.PublicKey { return must(abe.ParsePublicKey(publicFile, covercrypt.Scheme())) }
	public := coldPublic()
	row("seal one clause", 1, atMost(2), func() { must(public.Encapsulate(to)) })
	row("seal one clause, cold", 1, Target{}, func() { must(coldPublic().Encapsulate(to)) })

	coldKey := func(attributes int) func() abe.UserKey {
		file := must(abe.MarshalKey(must(master.Issue(abe.Grant{Holder: "reader", Address: firstAttributes(attributes)}))))
		return func() abe.UserKey { return must(abe.ParseUserKey(file, covercrypt.Scheme())) }
	}
	twoRights, manyRights := coldKey(1), coldKey(6)
	sealed := must(public.Encapsulate(to)).Ciphertext
	remembering := manyRights().(*covercrypt.UserKey).Remembering()
	row("open at first try", 1, atMost(3.6), func() { must(remembering.Decapsulate(sealed)) })
	row("open with a key of 2 rights, cold", 1, Target{}, func() { must(twoRights().Decapsulate(sealed)) })

	// A refusal tries all 64 rights, and its fixed costs are shared among them.
	forbidden, key := must(public.Encapsulate(other)).Ciphertext, manyRights()
	refuse := func(key abe.UserKey) {
		if _, err := key.Decapsulate(forbidden); !errors.Is(err, abe.ErrAccess) {
			check(errors.New("a key outside the policy was not refused"))
		}
	}
	row("each further right", 64, atMost(1), func() { refuse(key) })
	row("each further right, cold", 64, Target{}, func() { refuse(manyRights()) })
}

// squareStructure returns n unordered dimensions of n values.
func squareStructure(n int) *policy.Structure {
	dimensions := make([]policy.Dimension, n)
	for i := range dimensions {
		dimensions[i].Name = fmt.Sprint("Dim", i)
		for j := range n {
			dimensions[i].Values = append(dimensions[i].Values, policy.Value{Name: fmt.Sprint("Val", j)})
		}
	}
	return must(policy.NewStructure(dimensions...))
}

func joinFirstValues(l int, separator string) string {
	names := make([]string, l)
	for i := range names {
		names[i] = fmt.Sprintf("Dim%d::Val0", i)
	}
	return strings.Join(names, separator)
}

// firstValues returns the policy that joins the first value of l dimensions.
func firstValues(l int, operator string) abe.Address {
	return abe.Address{Policy: policy.MustParse(joinFirstValues(l, operator))}
}

// firstAttributes returns the set of the same values.
func firstAttributes(l int) abe.Address {
	return abe.Address{Attributes: policy.MustParseSet(joinFirstValues(l, ","))}
}
