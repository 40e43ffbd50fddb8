package model

import (
	"errors"
	"fmt"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
)

// errNothing is the result of an action that found nothing to act on, or lost a race with a Close.
var errNothing = errors.New("nothing to do")

type action struct {
	weight int
	do     func(*actor) error
}

// actions are what a step can do.
var actions = map[string]action{
	"allocate": {8, (*actor).allocate},
	"churn":    {3, (*actor).churn},
	"view":     {3, onHandle((*actor).view)},
	"grow":     {6, onHandle((*actor).grow)},
	"fill":     {3, onWindow((*actor).fill)},
	"add":      {2, onWindow((*actor).add)},
	"read":     {8, onWindow((*actor).read)},
	"upload":   {2, onWindow((*actor).upload)},
	"download": {1, onWindow((*actor).download)},
	"close":    {4, onFamily((*actor).closeOne)},
	"drop":     {2, onFamily((*actor).drop)},
	"pass":     {2, onFamily((*actor).pass)},
	"adopt":    {2, (*actor).adopt},
	"stall":    {4, (*actor).stall},

	"capture": {3, onWindow((*actor).capture)},
	"launch":  {6, onFamily((*actor).launch)},

	"import": {4, onHandle((*actor).reopen)},
	"send":   {7, onWindow((*actor).send)},
	"post":   {3, (*actor).post},
	"peek":   {5, (*actor).peek},

	"replace stream":     {1, func(a *actor) error { return a.journal.replaceStream() }},
	"replace resource":   {1, func(a *actor) error { return a.renew(a.Which % len(a.sources)) }},
	"replace connection": {1, func(a *actor) error { return a.reconnect(a.A % len(a.conns)) }},
	"trim":               {1, (*actor).trim},
}

// actor is one goroutine, at one step.
type actor struct {
	*world
	step
	what     string
	journals []*journal // each has a stream
	journal  *journal
	s        *core.Stream
	families []*family
}

func (w *world) act(steps []step) (err error) {
	a := &actor{world: w}
	defer func() { err = errors.Join(err, closeAll(a.families), closeAll(a.journals)) }()
	for range 3 {
		j, err := newJournal(w.Ctx, w.Env)
		if err != nil {
			return err
		}
		a.journals = append(a.journals, j)
	}
	done := map[string]int{} // added up at the end, since a lock at each step would hide races
	for i, step := range steps {
		a.step, a.what, a.journal = step, fmt.Sprint("step ", i, " ", step), pick(a.journals, step.Stream)
		a.s = a.journal.s
		if err := actions[step.Action].do(a); err == nil {
			done[step.Action]++
		} else if err != errNothing { //nolint:errorlint // joined with another error, it is a failure
			return fmt.Errorf("%s: %w", a.what, err)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, n := range done {
		w.done[name] += n
	}
	return nil
}

// lostRace excuses ErrClosed, for an object that other goroutines may close.
func lostRace(err error) error {
	if errors.Is(err, core.ErrClosed) {
		return errNothing
	}
	return err
}

func onFamily(do func(*actor, *family) error) func(*actor) error {
	return func(a *actor) error {
		if len(a.families) == 0 {
			return errNothing
		}
		return do(a, newest(a.families, a.Which))
	}
}

func onHandle(do func(*actor, *family, handle) error) func(*actor) error {
	return onFamily(func(a *actor, f *family) error {
		if len(f.handles) == 0 {
			return errNothing
		}
		return do(a, f, newest(f.handles, a.B))
	})
}

// onWindow gives do a short view, in the family's order, and closes it straight after.
func onWindow(do func(*actor, *family, handle) error) func(*actor) error {
	return onHandle(func(a *actor, f *family, b handle) error {
		window, err := b.view(b.window(a.A))
		if err != nil {
			return err
		}
		var outcome error
		if err := errors.Join(f.use(a.s, func() error { outcome = do(a, f, window); return nil }), window.Close()); err != nil {
			return err
		}
		return outcome
	})
}

// allocate writes both ends, which spoils the contents of any buffer that still has this memory.
func (a *actor) allocate() error {
	from := a.sources[a.Which%len(a.sources)].Load()
	buffer, err := from.Alloc(a.s, 4*(1+a.A))
	if err != nil {
		return lostRace(err)
	}
	b := handle{buffer, span{{cells{}, 0, buffer.Size() / 4}}, from.virtual != nil && from.cache == nil}
	f := &family{world: a.world, source: from, handles: []handle{b}}
	a.families = append(a.families, f)
	if f.last, err = a.Dev.NewEvent(); err != nil {
		return err
	}
	for end := range 2 {
		window, failed := b.view(b.window(end))
		err = errors.Join(err, failed, a.fill(f, window), window.Close())
	}
	return errors.Join(err, f.last.Record(a.s))
}

// churn closes a buffer that a busy stream has yet to read, and asks for one like it on another stream.
func (a *actor) churn() error {
	if err := a.allocate(); err != nil {
		return err
	}
	f := take(&a.families, 0)
	b, err := f.handles[0].view(f.handles[0].window(0))
	if err != nil {
		return err
	}
	if err := errors.Join(a.stall(), a.read(f, b), b.Close(), f.Close()); err != nil {
		return err
	}
	a.s = pick(a.journals, a.Stream+1).s
	return a.allocate()
}

func (a *actor) view(f *family, b handle) error {
	// One end stays, because that is where words have been written.
	count := b.words() - a.A%b.words()
	view, err := b.view(a.Stream%2*(b.words()-count), count)
	f.handles = append(f.handles, view)
	return err
}

func (a *actor) grow(f *family, b handle) error {
	if !b.growable || len(b.span) > 3 {
		return errNothing
	}
	buffer, err := f.source.virtual.Grow(b.Buffer, b.Size()+4*a.A) // with no more bytes, an alias
	if err != nil {
		return err
	}
	grown := handle{buffer, b.cut(0, b.words()), true}
	if more := buffer.Size()/4 - b.words(); more > 0 {
		grown.span = append(grown.span, piece{cells{}, 0, more})
	}
	f.handles = append(f.handles, grown)
	return nil
}

func (a *actor) pattern() (seed uint32, word func(int) uint32) {
	seed = a.seeds.Add(1)
	return seed, func(i int) uint32 { return kernels.Word(seed, i) }
}

func (a *actor) fill(_ *family, b handle) error {
	seed, word := a.pattern()
	b.write(word)
	return a.K.FillPattern.Launch(a.s, kernels.Over(b.words()), b.Buffer, uint64(b.words()), seed)
}

func (a *actor) addOn(s *core.Stream, b *memory.Buffer, value uint32) error {
	return a.K.AddWords.Launch(s, kernels.Over(b.Size()/4), b, uint64(b.Size()/4), value)
}

func (a *actor) add(_ *family, b handle) error {
	b.add(uint32(1 + a.B))
	return a.addOn(a.s, b.Buffer, uint32(1+a.B))
}

func (a *actor) read(_ *family, b handle) error {
	return a.journal.note(a.what, b.Buffer, b.contents())
}

func (a *actor) upload(_ *family, b handle) error {
	_, word := a.pattern()
	b.write(word)
	data := make([]uint32, b.words())
	for i := range data {
		data[i] = word(i)
	}
	defer clear(data) // the library is done with it
	return memory.Upload(a.Ctx, a.s, b.Buffer, data)
}

func (a *actor) download(_ *family, b handle) error {
	got := make([]uint32, b.words())
	if err := memory.Download(a.Ctx, a.s, got, b.Buffer); err != nil {
		return err
	}
	return differ("download", b.contents(), got)
}

func (a *actor) closeOne(f *family) error {
	switch {
	case len(f.handles)+len(f.adders) == 1:
		return a.drop(f)
	case len(f.adders) > 0 && (len(f.handles) == 0 || a.A%3 == 0):
		return take(&f.adders, a.B).Close()
	}
	return take(&f.handles, a.B+1).Close()
}

func (a *actor) drop(*family) error { return take(&a.families, a.Which).Close() }

func (a *actor) pass(f *family) error {
	select {
	case a.passed <- f:
		take(&a.families, a.Which)
		return nil
	default:
		return errNothing
	}
}

func (a *actor) adopt() error {
	select {
	case f := <-a.passed:
		a.families = append(a.families, f)
		return nil
	default:
		return errNothing
	}
}

// stall keeps a stream busy, so that later steps close what its work still needs.
func (a *actor) stall() error { return stall(a.K, a.s, a.A) }

func stall(k *kernels.Set, s *core.Stream, choice int) error {
	one := core.Dim{X: 1}
	return k.Spin.Launch(s, core.LaunchConfig{Grid: one, Block: one}, uint64(100_000*(1+choice%8)))
}

func (a *actor) trim() error {
	from := a.sources[a.Which%len(a.sources)].Load()
	switch {
	case from.cache != nil:
		return from.cache.Trim(0)
	case from.arena != nil:
		return lostRace(from.arena.Trim(0))
	case from.pool != nil:
		return lostRace(from.pool.Trim(0))
	}
	return a.graphs.Trim()
}
