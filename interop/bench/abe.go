package bench

import (
	"fmt"
	"strconv"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/abe/covercrypt"
	"github.com/tarn/tarn/abe/cpabe"
)

func abeRows(r *runner) {
	c := comparison{runner: r, paper: loadPaperTables(), largest: min(6, r.scaled(6))}
	c.setup()
	c.covercryptKeys()
	c.tkn20Keys()
	c.objects()
	c.scenario("edge", min(3, c.largest))
	c.scenario("enterprise", min(5, c.largest))
	schemeRows(r)
}

// A comparison repeats the paper's experiments, with warm keys and all cores. A
// structure has n dimensions of n values, and a policy names one value in each
// of l dimensions.
type comparison struct {
	*runner
	paper   paperTables
	largest int // n and l run up to this
}

// The two modes of Covercrypt and the two operators, as the paper's columns name them.
var (
	modes     = []string{"classic", "hybrid"}
	operators = []struct{ name, text string }{{"and", " && "}, {"or", " || "}}
)

func newCovercrypt(mode string, n int) abe.MasterKey {
	options := map[string]string{"classic": strconv.FormatBool(mode == "classic")}
	return must(covercrypt.Scheme().Setup(abe.Config{Structure: squareStructure(n), Options: options}))
}

func issueKey(master abe.MasterKey, address abe.Address) abe.UserKey {
	return must(master.Issue(abe.Grant{Holder: "reader", Address: address}))
}

// time returns an operation's time in microseconds.
func (c *comparison) time(operation func()) Figure {
	const budget = 50 * time.Millisecond
	first := timeFor(0, operation)
	if first <= microseconds(budget)*c.scale {
		return c.interleave(budget, operation)[0]
	}
	// A slow one needs no warming up, and having no target, only enough runs for a spread.
	times := sampled(first)
	for range min(c.scaled(3), 3) - 1 {
		times = times.and(sampled(timeFor(0, operation)))
	}
	return times
}

func (c *comparison) report(where cell, value Figure, format string, args ...any) {
	c.add(c.paper.beside(fmt.Sprintf("Table %d, ", where.table)+fmt.Sprintf(format, args...), value, where))
}

func format15Size(key abe.Key) Figure { return size(must(covercrypt.Cosmian15.Export(key))) }

func fileSize(key abe.Key) Figure { return size(must(abe.MarshalKey(key))) }

func size(data []byte) Figure { return exactly(float64(len(data))) }

// setup is tables 3 and 4.
func (c *comparison) setup() {
	for _, mode := range modes {
		for n := 1; n <= c.largest; n++ {
			var public abe.PublicKey
			t := c.time(func() { public = must(newCovercrypt(mode, n).Public()) })
			c.report(at(3, mode+"_us", n), t, "setup with the whole public key, %s, n=%d", mode, n)
			c.report(at(4, mode+"_bytes", n), format15Size(public), "public key in format 15, %s, n=%d", mode, n)
		}
	}
}

// covercryptKeys is tables 5, 6, 8 and 9.
func (c *comparison) covercryptKeys() {
	for i, op := range operators {
		for _, mode := range modes {
			for n := 1; n <= c.largest; n++ {
				for l := 1; l <= n; l++ {
					master, address := newCovercrypt(mode, n), firstValues(l, op.text)
					var key abe.UserKey
					t := c.time(func() { key = issueKey(master, address) })
					c.report(at(5+i, mode+"_us", n, l), t, "issue a key, %s, %s, n=%d, l=%d", mode, op.name, n, l)
					key = must(covercrypt.Cosmian15.Certify(master.(*covercrypt.MasterKey), key.(*covercrypt.UserKey)))
					c.report(at(8+i, mode+"_bytes", n, l), format15Size(key), "user key in format 15, %s, %s, n=%d, l=%d", mode, op.name, n, l)
				}
			}
		}
	}
}

// tkn20Keys is tables 7 and 10. A key is a set of attributes, so the paper's
// columns for the two operators measure the same thing.
func (c *comparison) tkn20Keys() {
	master := must(cpabe.Scheme().Setup(abe.Config{}))
	for l := 1; l <= c.largest; l++ {
		var key abe.UserKey
		c.report(at(7, "and_us", l), c.time(func() { key = issueKey(master, firstAttributes(l)) }), "issue a key, tkn20, l=%d", l)
		c.report(at(10, "and_bytes", l), fileSize(key), "user key with its validity period, tkn20, l=%d", l)
	}
}

// objects is tables 11 to 13, with n = l and a key issued for the object's policy.
func (c *comparison) objects() {
	tkn20 := must(cpabe.Scheme().Setup(abe.Config{}))
	for l := 1; l <= c.largest; l++ {
		c.object("tkn20", l, must(tkn20.Public()), firstValues(l, " && "), func() abe.UserKey { return issueKey(tkn20, firstAttributes(l)) })
		for _, op := range operators {
			for _, mode := range modes {
				master, to := newCovercrypt(mode, l), firstValues(l, op.text)
				c.object(mode+"_"+op.name, l, must(master.(abe.Slicer).Slice(to.Policy)), to, func() abe.UserKey { return issueKey(master, to) })
			}
		}
	}
}

func (c *comparison) object(column string, l int, public abe.PublicKey, to abe.Address, issue func() abe.UserKey) {
	var e abe.Encapsulation
	c.report(at(11, column+"_us", l), c.time(func() { e = must(public.Encapsulate(to)) }), "encapsulate, %s, l=%d", column, l)
	c.report(at(12, column+"_bytes", l), size(e.Ciphertext), "encapsulation, %s, l=%d", column, l)
	if l <= 4 { // where the paper's table ends
		key := issue()
		// The search is in random order, so one run would be a matter of luck.
		t := c.interleave(time.Duration(l*l)*50*time.Millisecond, func() { must(key.Decapsulate(e.Ciphertext)) })[0]
		c.report(at(13, column+"_us", l), t, "decapsulate, %s, l=%d", column, l)
	}
}

// scenario is a deployment of hybrid Covercrypt as Tarn runs it, with keys and
// policies that name all n dimensions. The paper's figures are from its tables.
func (c *comparison) scenario(name string, n int) {
	row := func(what string, value Figure, where cell) {
		c.add(c.paper.beside(fmt.Sprintf("%d by %d, %s: %s", n, n, name, what), value, where))
	}
	var (
		master abe.MasterKey
		key    abe.UserKey
		object []byte
	)
	to := firstValues(n, " && ")
	row("setup", c.time(func() { master = newCovercrypt("hybrid", n) }), at(3, "hybrid_us", n))
	public := must(master.(abe.Slicer).Slice(to.Policy))
	row("a sensor's public key", fileSize(public), at(4, "hybrid_bytes", n))
	row("issue a key", c.time(func() { key = issueKey(master, firstAttributes(n)) }), at(5, "hybrid_us", n, n))
	row("user key", fileSize(key), at(8, "hybrid_bytes", n, n))
	row("seal", c.time(func() { object = must(abe.SealBytes(nil, to, public)) }), at(11, "hybrid_and_us", n))
	row("overhead of an object", size(object), at(12, "hybrid_and_bytes", n))
	row("open", c.time(func() { must(abe.OpenBytes(object, key)) }), at(13, "hybrid_and_us", n))
}
