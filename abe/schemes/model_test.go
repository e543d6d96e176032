package schemes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// This is a plain model of policies and epochs. It shares no code with package
// policy or with any scheme, and knows an attribute by identity and not by name.

type dimension struct {
	name    string
	ordered bool
	values  []*value // lowest first
}

type value struct {
	dimension         *dimension
	name              string
	disabled, deleted bool
}

func (v *value) String() string { return fmt.Sprintf("%q::%q", v.dimension.name, v.name) }

func (v *value) rank() int { return slices.Index(v.dimension.values, v) }

// A selection is attributes as an operator lists them.
type selection struct {
	values []*value
	whole  []*dimension
}

func (s selection) String() string {
	var names []string
	for _, v := range s.values {
		names = append(names, v.String())
	}
	for _, d := range s.whole {
		names = append(names, fmt.Sprintf("%q::*", d.name))
	}
	return strings.Join(names, ", ")
}

func (s selection) held() []*value {
	var held []*value
	for _, v := range s.values {
		if held = append(held, v); v.dimension.ordered {
			held = append(held, v.dimension.values[:v.rank()]...)
		}
	}
	for _, d := range s.whole {
		held = append(held, d.values...)
	}
	return held
}

type literal struct {
	*value
	negated bool
}

func (l literal) satisfiedBy(held []*value) bool {
	if !l.negated {
		return slices.Contains(held, l.value)
	}
	return !slices.Contains(held, l.value) && slices.ContainsFunc(held, func(v *value) bool { return v.dimension == l.dimension })
}

// A formula is a policy's text, and its meaning as an OR of ANDs.
type formula struct {
	text    string
	clauses [][]literal
}

func (f formula) any(match func(literal) bool) bool {
	return slices.ContainsFunc(f.clauses, func(c []literal) bool { return slices.ContainsFunc(c, match) })
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

func randomFormula(rng *rand.Rand, active []*value, negation bool, depth int) formula {
	if depth == 0 || rng.IntN(3) == 0 {
		l := literal{pick(rng, active), negation && rng.IntN(4) == 0}
		if l.negated {
			return formula{"!" + l.String(), [][]literal{{l}}}
		}
		return formula{l.String(), [][]literal{{l}}}
	}
	left, right := randomFormula(rng, active, negation, depth-1), randomFormula(rng, active, negation, depth-1)
	if rng.IntN(2) == 0 {
		return formula{"(" + left.text + " || " + right.text + ")", slices.Concat(left.clauses, right.clauses)}
	}
	f := formula{text: "(" + left.text + " && " + right.text + ")"}
	for _, a := range left.clauses {
		for _, b := range right.clauses {
			f.clauses = append(f.clauses, slices.Concat(a, b))
		}
	}
	return f
}

// onePerDimension reduces each clause as a scheme must whose clauses pick one value
// of a dimension. It reports false if a clause needs two unordered values.
func (f formula) onePerDimension() (formula, bool) {
	reduced := formula{text: f.text}
	for _, clause := range f.clauses {
		var picks []literal
		for _, l := range clause {
			switch i := slices.IndexFunc(picks, func(p literal) bool { return p.dimension == l.dimension }); {
			case i < 0:
				picks = append(picks, l)
			case picks[i] != l && !l.dimension.ordered:
				return f, false
			case l.rank() > picks[i].rank():
				picks[i] = l
			}
		}
		reduced.clauses = append(reduced.clauses, picks)
	}
	return reduced, true
}

// A side is a key or an object. One of a pair has a formula, and the other holds
// attributes.
type side struct {
	formula formula
	held    []*value
}

// A rotation replaced the secrets of the clauses within scope, or of all clauses.
type rotation struct {
	all   bool
	scope []*value
	also  []*value // a second scope, if there is one
}

// history lists the rotations; the one at index i began epoch i+1.
type history []rotation

// opens reports whether a key valid from one epoch to another opens an object: it
// satisfies some clause whose secret was not replaced between the two.
func (h history) opens(key, object side, from, to, sealed int) bool {
	var between history
	if sealed < from {
		between = h[sealed:from]
	} else if sealed > to {
		between = h[to:sealed]
	}
	held := slices.Concat(key.held, object.held)
	return slices.ContainsFunc(slices.Concat(key.formula.clauses, object.formula.clauses), func(clause []literal) bool {
		replaced := slices.ContainsFunc(between, func(r rotation) bool {
			within := func(scope []*value) bool {
				return !slices.ContainsFunc(clause, func(l literal) bool { return !slices.Contains(scope, l.value) })
			}
			return r.all || within(r.scope) || within(r.also)
		})
		return !replaced && !slices.ContainsFunc(clause, func(l literal) bool { return !l.satisfiedBy(held) })
	})
}
