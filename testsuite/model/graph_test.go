package model

import (
	"errors"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
)

// capture records a graph that adds to b: in place, or in graph memory that is closed during the
// capture, or after it. Only the executable keeps b's view.
func (a *actor) capture(f *family, b handle) error {
	value := uint32(1 + a.A)
	var scratch *memory.Buffer
	g, err := a.Dev.Capture(func(s *core.Stream) (err error) {
		if a.B%3 == 0 {
			return a.addOn(s, b.Buffer, value)
		}
		if scratch, err = a.graphs.Alloc(s, b.Size()); err != nil {
			return err
		}
		if err := memory.Copy(s, scratch, b.Buffer); err != nil {
			return err
		}
		fork, err := s.Fork()
		if err != nil {
			return err
		}
		if err = errors.Join(a.addOn(fork, scratch, value), memory.Copy(fork, b.Buffer, scratch)); a.B%3 == 1 {
			err = errors.Join(err, scratch.Close())
		}
		return err
	})
	if err = errors.Join(err, scratch.Close()); err != nil {
		return err
	}
	exec, err := g.Instantiate(core.InstantiateOptions{})
	if err == nil {
		f.adders = append(f.adders, adder{exec, b.span, value})
	}
	return errors.Join(err, g.Close())
}

func (a *actor) launch(f *family) error {
	if len(f.adders) == 0 {
		return errNothing
	}
	g := newest(f.adders, a.B)
	g.add(g.value)
	return f.use(a.s, func() error { return g.Launch(a.s) })
}
