// Package lsss shares a secret along a policy, so that the shares of a set of
// attributes determine it exactly when the set satisfies the policy.
//
// An OR hands its value to every operand, and an AND splits its value into
// random summands. That is a linear secret-sharing scheme with one row for each
// leaf, in which the secret is a plain sum of shares: opening needs no
// exponentiation.
package lsss

import (
	"errors"
	"fmt"
	"io"

	"github.com/tarn/tarn/abe/internal/bls"
	"github.com/tarn/tarn/abe/policy"
)

// The limits on a program. They leave room above the policy language's default
// limits for wildcards and for a key's validity period.
const (
	MaxRows  = 1024
	MaxDepth = 128
)

// A Row is one leaf of a policy.
type Row struct {
	Attribute policy.Attribute
	// Use counts the earlier rows with the same attribute. Rows that differ only
	// in Use must not be blinded by the same randomness, or their quotient would
	// be bare.
	Use int
}

// A Program is a policy that is ready for sharing. It is immutable.
type Program struct {
	// Rows lists the leaves from left to right.
	Rows []Row
	// Uses is the most rows that any one attribute has.
	Uses int

	root node
}

type node struct {
	op       policy.Op
	operands []node
	row      int
}

// Compile prepares a policy of ANDs and ORs over at least one attribute.
func Compile(p policy.Policy) (*Program, error) {
	program := new(Program)
	var err error
	program.root, err = program.compile(p, map[policy.Attribute]int{}, 0)
	if err != nil {
		return nil, err
	}
	return program, nil
}

func (p *Program) compile(q policy.Policy, uses map[policy.Attribute]int, depth int) (node, error) {
	n := node{op: q.Op(), row: len(p.Rows)}
	switch {
	case depth > MaxDepth:
		return n, fmt.Errorf("the policy is nested deeper than the limit of %d", MaxDepth)
	case len(p.Rows) == MaxRows:
		return n, fmt.Errorf("with its wildcards and validity period, the policy has more than the limit of %d attributes", MaxRows)
	case n.op == policy.OpHolds:
		a := q.Attribute()
		p.Rows = append(p.Rows, Row{a, uses[a]})
		uses[a]++
		p.Uses = max(p.Uses, uses[a])
	case n.op != policy.OpAnd && n.op != policy.OpOr:
		return n, errors.New("a secret is shared only along ANDs and ORs of attributes")
	}
	for _, operand := range q.Operands() {
		child, err := p.compile(operand, uses, depth+1)
		if err != nil {
			return n, err
		}
		n.operands = append(n.operands, child)
	}
	return n, nil
}

// Share returns one share of secret for each row. It is a function of secret and
// of the bytes that it reads from coins.
func (p *Program) Share(secret *bls.Scalar, coins io.Reader) []bls.Scalar {
	shares := make([]bls.Scalar, len(p.Rows))
	p.root.share(*secret, coins, shares)
	return shares
}

func (n *node) share(value bls.Scalar, coins io.Reader, shares []bls.Scalar) {
	if n.op == policy.OpHolds {
		shares[n.row] = value
	}
	for i := range n.operands {
		part := value
		if n.op == policy.OpAnd && i < len(n.operands)-1 {
			part = *bls.Draw(coins)
			value.Sub(&value, &part)
		}
		n.operands[i].share(part, coins, shares)
	}
}

// Select returns the fewest rows that are held and whose shares add up to the
// secret, or nil if those held do not satisfy the policy.
func (p *Program) Select(held func(row int) bool) []int { return p.root.choose(held) }

func (n *node) choose(held func(row int) bool) (rows []int) {
	if n.op == policy.OpHolds && held(n.row) {
		return []int{n.row}
	}
	for i := range n.operands {
		switch chosen := n.operands[i].choose(held); {
		case n.op == policy.OpAnd && chosen == nil:
			return nil
		case n.op == policy.OpAnd:
			rows = append(rows, chosen...)
		case chosen != nil && (rows == nil || len(chosen) < len(rows)):
			rows = chosen
		}
	}
	return rows
}
