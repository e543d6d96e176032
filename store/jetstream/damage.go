package jetstream

import (
	"context"
	"fmt"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// A server answers for a message whose checksum fails that there is none, and passes over it
// in a search, but still lists its subject. It cannot purge such a message, and an attempt to
// replace one never ends. So every write to a subject that may be in use is conditional, and a
// repair moves the record to the subject's spare, where it stays from then on.

// lastOrDamage is last for a subject whose absence nothing else can refute. With an
// ErrDamaged it returns the empty spare.
func (s *Objects) lastOrDamage(ctx context.Context, subject string) (*message, error) {
	m, err := s.last(ctx, subject)
	if err != nil || m.Sequence != 0 {
		return m, err
	}
	spare, err := s.last(ctx, subject+spareSuffix)
	if err != nil || spare.Sequence != 0 {
		return spare, err
	}
	if info, err := s.info(ctx, subject, 0); err != nil || len(info.State.Subjects) == 0 {
		return m, err
	}
	if m, err = s.last(ctx, subject); err != nil || m.Sequence != 0 { // it may have just been written
		return m, err
	}
	return spare, final{record.Unavailable(record.Damaged("%s: the server cannot read its message", subject))}
}

// noteDamage puts in the feed, once, that a name's head cannot be read. Only a listing
// finds that out, and a reader of the feed could not afford one for each call.
func (s *Objects) noteDamage(ctx context.Context, name string) {
	if s.visiting { // Its write could hide a loss from the gateways.
		return
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	// After a failure, the next sweep tries again.
	note, err := s.last(ctx, s.subjects.damage(name))
	if err == nil && note.Sequence == 0 && s.checkBeforeWrite(ctx) == nil {
		_, _ = s.commit(ctx, s.vouchedFor(replacing(note, nil)))
	}
}

// checkEntry returns an ErrDamaged if a collection counts an entry that cannot be read.
func (s *Objects) checkEntry(ctx context.Context, name string, cursor uint64) error {
	m, err := s.fetch(ctx, s.subjects.entry(name, cursor))
	if err != nil || m.Sequence != 0 {
		return err
	}
	// The head is read second, since an entry is purged only after its head has let go of it.
	h, err := s.fetchHead(ctx, name)
	if err == nil && h.First <= cursor && cursor <= h.Last {
		return fmt.Errorf("entry %d: %w", cursor, record.ErrLostEntries)
	}
	return err
}

// cursorBefore returns the cursor of the entry before one that is not the first.
func cursorBefore(o gateway.Object, cursor uint64) uint64 {
	for below, above := range o.Gaps.All() {
		if above == cursor {
			return below
		}
	}
	return cursor - 1
}
