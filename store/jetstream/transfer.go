package jetstream

import (
	"context"

	"github.com/tarn/tarn/gateway"
)

// Transfer implements [gateway.Store]. One commit replaces the head and the usage of both
// owners. Entries and the chunks of a body stay where they are.
func (s *Objects) Transfer(ctx context.Context, name string, from, to gateway.Owner) error {
	_, err := s.alter(ctx, name, from, func(ctx context.Context, c *change) error {
		moved, err := c.Transfer(from, to)
		if err != nil || from == to {
			return refuse(err)
		}
		usage, old, err := s.readUsage(ctx, to)
		if err != nil {
			return err
		}
		c.others = append(c.others, usageMessage(old, to, usage.Plus(moved)))
		c.inline, c.origin = c.old.message.Data, originOf(c.old.message)
		return nil
	})
	return err
}
