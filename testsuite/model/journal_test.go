package model

import (
	"context"
	"errors"
	"fmt"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const journalEntries = 256

// journal keeps copies of what a stream saw, and compares them with the model later. A wait by the
// host at each read would supply any order that the library had missed.
type journal struct {
	ctx     context.Context
	s       *core.Stream
	copies  *memory.Buffer
	entries []entry
}

type entry struct {
	what string
	want []int64
}

// newJournal makes a stream too.
func newJournal(ctx context.Context, e *h.Env) (*journal, error) {
	from, err := memory.Default(e.Dev)
	if err != nil {
		return nil, err
	}
	j := &journal{ctx: ctx}
	if j.s, err = e.Dev.NewStream(); err != nil {
		return nil, err
	}
	j.copies, err = memory.Make[[mostWords]uint32](j.s, from, journalEntries)
	return j, err
}

// note queues a copy of b, which must hold want by then.
func (j *journal) note(what string, b *memory.Buffer, want []int64) error {
	if len(j.entries) == journalEntries {
		if err := j.compare(); err != nil {
			return err
		}
	}
	to, err := j.copies.View(4*mostWords*len(j.entries), 4*len(want))
	if err != nil {
		return err
	}
	if err = memory.Copy(j.s, to, b); err == nil {
		j.entries = append(j.entries, entry{what, want})
	}
	return errors.Join(err, to.Close())
}

// replaceStream closes the stream with its work still queued.
func (j *journal) replaceStream() error {
	next, err := j.s.Fork()
	if err != nil {
		return err
	}
	next, j.s = j.s, next
	return next.Close()
}

func (j *journal) compare() error {
	if len(j.entries) == 0 {
		return nil
	}
	got := make([][mostWords]uint32, len(j.entries))
	used, err := j.copies.View(0, 4*mostWords*len(got))
	if err != nil {
		return err
	}
	err = errors.Join(memory.Download(j.ctx, j.s, got, used), used.Close())
	for i := 0; err == nil && i < len(got); i++ {
		err = differ(j.entries[i].what, j.entries[i].want, got[i][:])
	}
	j.entries = nil
	return err
}

func (j *journal) Close() error { return errors.Join(j.compare(), j.copies.Close(), j.s.Close()) }

func differ(what string, want []int64, got []uint32) error {
	for i, word := range want {
		if word >= 0 && uint32(word) != got[i] {
			return fmt.Errorf("%s: word %d of %d is %#x, and the model has %#x", what, i, len(want), got[i], word)
		}
	}
	return nil
}
