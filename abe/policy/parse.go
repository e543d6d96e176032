package policy

import (
	"cmp"
	"fmt"
)

const (
	defaultLength  = 16 << 10
	defaultDepth   = 32
	defaultLeaves  = 256
	defaultClauses = 256
)

// Limits bounds the work that a policy can ask for. A zero field has its
// default.
type Limits struct {
	Length  int // bytes of text; 16 KiB
	Depth   int // nested parentheses and negations; 32
	Leaves  int // attributes named, counting repeats; 256
	Clauses int // clauses returned by [Policy.Clauses]; 256
}

// Parse reads a whole policy under the default [Limits]. The error wraps a
// [*SyntaxError].
func Parse(text string) (Policy, error) { return Limits{}.Parse(text) }

// MustParse is like [Parse] but panics on error. It is for constants.
func MustParse(text string) Policy {
	p, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return p
}

// ParseSet reads attributes separated by commas, such as "Role::Medic, Site::*",
// under the default [Limits]. The error wraps a [*SyntaxError].
func ParseSet(text string) (Set, error) { return Limits{}.ParseSet(text) }

// MustParseSet is like [ParseSet] but panics on error. It is for constants.
func MustParseSet(text string) Set {
	s, err := ParseSet(text)
	if err != nil {
		panic(err)
	}
	return s
}

// ParseAttribute reads exactly one Dimension::Value.
func ParseAttribute(text string) (Attribute, error) {
	return parseWhole(Limits{}, "attribute", text, "nothing more", (*parser).attribute)
}

// Parse reads a whole policy under l.
func (l Limits) Parse(text string) (Policy, error) {
	p, err := parseWhole(l, "policy", text, "&& or ||", func(p *parser) (Policy, error) { return p.disjunction(false) })
	p.maxClauses = l.Clauses
	return p, err
}

// ParseSet reads a list of attributes under l.
func (l Limits) ParseSet(text string) (Set, error) {
	return parseWhole(l, "attributes", text, "a comma", (*parser).set)
}

// parseWhole applies rule to all of text; follower is what could continue it.
func parseWhole[T any](l Limits, what, text, follower string, rule func(*parser) (T, error)) (T, error) {
	var zero T
	if limit := cmp.Or(l.Length, defaultLength); len(text) > limit {
		return zero, fmt.Errorf("%s: %w", what, errorAt(text, max(limit, 0), "longer than the limit of %d bytes", limit))
	}
	tokens, err := lex(text)
	if err != nil {
		return zero, fmt.Errorf("%s: %w", what, err)
	}
	p := &parser{text: text, tokens: tokens, limits: l}
	result, err := rule(p)
	if err == nil && p.tokens[0].kind != tokenEnd {
		err = p.expected(follower)
	}
	if err != nil {
		return zero, fmt.Errorf("%s: %w", what, err)
	}
	return result, nil
}

type parser struct {
	text          string
	tokens        []token // those not yet read; never empty
	limits        Limits
	depth, leaves int
}

func (p *parser) accept(kind tokenKind) bool {
	if p.tokens[0].kind != kind {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *parser) errorf(format string, args ...any) error {
	return errorAt(p.text, p.tokens[0].start, format, args...)
}

func (p *parser) expected(what string) error {
	return p.errorf("expected %s, found %v", what, p.tokens[0])
}

// The rules carry negation down to the leaves, swapping AND and OR on the way.

func (p *parser) disjunction(negated bool) (Policy, error) {
	return p.chain(tokenOr, negated, p.conjunction)
}

func (p *parser) conjunction(negated bool) (Policy, error) {
	return p.chain(tokenAnd, negated, p.factor)
}

func (p *parser) chain(operator tokenKind, negated bool, operand func(bool) (Policy, error)) (Policy, error) {
	var operands []Policy
	for more := true; more; more = p.accept(operator) {
		q, err := operand(negated)
		if err != nil {
			return Policy{}, err
		}
		operands = append(operands, q)
	}
	if (operator == tokenAnd) != negated {
		return And(operands...), nil
	}
	return Or(operands...), nil
}

func (p *parser) factor(negated bool) (Policy, error) {
	first := p.tokens[0]
	if first.kind == tokenNot || first.kind == tokenOpen {
		p.depth++
		defer func() { p.depth-- }()
		if limit := cmp.Or(p.limits.Depth, defaultDepth); p.depth > limit {
			return Policy{}, p.errorf("nested deeper than the limit of %d", limit)
		}
	}
	switch {
	case p.accept(tokenNot):
		return p.factor(!negated)
	case p.accept(tokenOpen):
		q, err := p.disjunction(negated)
		if err == nil && !p.accept(tokenClose) {
			err = p.expected("&&, || or )")
		}
		return q, err
	case first.kind == tokenStar && negated:
		return Policy{}, p.errorf("* cannot be negated")
	case p.accept(tokenStar):
		return Anyone(), nil
	}
	a, err := p.attribute()
	switch {
	case err != nil:
		return Policy{}, err
	case !negated:
		return Holds(a), nil
	case a.Value == Wildcard:
		return Policy{}, errorAt(p.text, first.start, "%v cannot be negated", a)
	}
	return Lacks(a), nil
}

func (p *parser) set() (Set, error) {
	var attributes []Attribute
	for more := true; more; more = p.accept(tokenComma) {
		a, err := p.attribute()
		if err != nil {
			return Set{}, err
		}
		attributes = append(attributes, a)
	}
	return NewSet(attributes...), nil
}

func (p *parser) attribute() (a Attribute, err error) {
	p.leaves++
	if limit := cmp.Or(p.limits.Leaves, defaultLeaves); p.leaves > limit {
		return a, p.errorf("more than the limit of %d attributes", limit)
	}
	a.Dimension, err = p.name("Dimension::Value")
	if err != nil {
		return a, err
	}
	if !p.accept(tokenColons) {
		return a, p.expected(`"::" and a value after ` + quote(a.Dimension))
	}
	if p.accept(tokenStar) {
		a.Value = Wildcard
		return a, nil
	}
	a.Value, err = p.name("a value")
	return a, err
}

// name reads a quoted name, or bare words with the spaces between them.
func (p *parser) name(what string) (string, error) {
	first := p.tokens[0]
	name := first.text
	if !p.accept(tokenQuoted) {
		if first.kind != tokenWord {
			return "", p.expected(what)
		}
		for last := first; p.accept(tokenWord); last = p.tokens[0] {
			name = p.text[first.start:last.end]
		}
	}
	name = nfc(name)
	if err := checkName(name); err != nil {
		return "", errorAt(p.text, first.start, "%v", err)
	}
	return name, nil
}
