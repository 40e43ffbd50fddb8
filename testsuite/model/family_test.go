package model

import (
	"errors"
	"slices"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// mostWords bounds what one action reads or writes.
const mostWords = 200

// cells model one physical allocation: the words that have been written, by their index.
type cells map[int]uint32

// piece is a run of words in a physical allocation.
type piece struct {
	cells        cells
	first, count int
}

// span models a buffer. Only one that has grown has several pieces.
type span []piece

func (s span) words() (n int) {
	for _, p := range s {
		n += p.count
	}
	return n
}

func (s span) cut(first, count int) (part span) {
	for _, p := range s {
		if from, to := max(first, 0), min(first+count, p.count); from < to {
			part = append(part, piece{p.cells, p.first + from, to - from})
		}
		first -= p.count
	}
	return part
}

// each calls f for each word, with its index in the span and in its cells.
func (s span) each(f func(i int, c cells, at int)) {
	i := 0
	for _, p := range s {
		for at := p.first; at < p.first+p.count; at++ {
			f(i, p.cells, at)
			i++
		}
	}
}

func (s span) write(word func(i int) uint32) {
	s.each(func(i int, c cells, at int) { c[at] = word(i) })
}

func (s span) add(value uint32) {
	s.each(func(_ int, c cells, at int) {
		if old, known := c[at]; known {
			c[at] = old + value
		}
	})
}

// contents is what a read must see, with -1 for a word that was never written.
func (s span) contents() (want []int64) {
	s.each(func(_ int, c cells, at int) {
		want = append(want, -1)
		if word, known := c[at]; known {
			want[len(want)-1] = int64(word)
		}
	})
	return want
}

// window picks a short range at the start, at the end or across a seam, so that actions meet.
func (s span) window(choice int) (first, count int) {
	edges, total := []int{0}, 0
	for _, p := range s {
		total += p.count
		edges = append(edges, total)
	}
	count = min(total, mostWords-choice%mostWords)
	return min(max(pick(edges, choice)-count/2, 0), total-count), count
}

func pick[T any](list []T, choice int) T { return list[choice%len(list)] }

// take removes an element, counted from the newest.
func take[T any](list *[]T, choice int) T {
	i := len(*list) - 1 - choice%len(*list)
	element := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return element
}

// newest is pick, counted from the end.
func newest[T any](list []T, choice int) T { return list[len(list)-1-choice%len(list)] }

// handle is a buffer and its model.
type handle struct {
	*memory.Buffer
	span
	growable bool
}

func (b handle) view(first, count int) (handle, error) {
	view, err := b.View(4*first, 4*count)
	return handle{Buffer: view, span: b.cut(first, count)}, err
}

// adder is a graph that adds a value to a span.
type adder struct {
	*core.GraphExec
	span
	value uint32
}

// loan is a view that has been sent, and may not be back.
type loan struct {
	*memory.Buffer
	conn *ipc.Conn
}

// family is an allocation and all that aliases it. One goroutine has it at a time, and orders its
// uses with one event, as a program must. When memory may be freed or reused is left to the library.
type family struct {
	world   *world
	source  *source
	last    *core.Event
	handles []handle
	adders  []adder
	loans   []loan
	keepers []*memory.Buffer // of memory that a bare descriptor does not keep
}

// use runs work on s, after all of the family's earlier work here and in receivers.
func (f *family) use(s *core.Stream, work func() error) error {
	for len(f.loans) > 0 {
		l := take(&f.loans, 0)
		if err := errors.Join(l.conn.WaitReturned(f.world.Ctx, l.Buffer), l.Close()); err != nil {
			return err
		}
	}
	if err := s.WaitEvent(f.last); err != nil {
		return err
	}
	return errors.Join(work(), f.last.Record(s))
}

// Close waits for nothing, unless bare descriptors make that the user's duty.
func (f *family) Close() error {
	err := errors.Join(closeAll(f.handles), closeAll(f.adders), closeAll(f.loans), f.last.Close())
	if len(f.keepers) > 0 {
		err = errors.Join(err, f.world.Dev.Sync(f.world.Ctx), closeAll(f.keepers))
	}
	return err
}
