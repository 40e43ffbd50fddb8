package gpu

import "slices"

// Source is a counter that another process advances as it finishes writing.
type Source interface {
	// Outcome reports whether the writes up to seq have finished. The error says that
	// they never will, and that whatever waited for them was let go.
	Outcome(seq uint64) (finished bool, err error)
}

// Dep says that work rests on another process's writes.
type Dep struct {
	Source Source
	Seq    uint64
}

// Err is not nil if the writes were cut short.
func (d Dep) Err() error {
	if d.Source == nil {
		return nil
	}
	_, err := d.Source.Outcome(d.Seq)
	return err
}

// Depend notes that the stream's later work rests on dep.
func (s *Stream) Depend(dep Dep) {
	if dep.Source != nil {
		s.inherit(&[]Dep{dep})
	}
}

func (s *Stream) inherit(more *[]Dep) {
	if more == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var deps []Dep
	if old := s.deps.Load(); old != nil {
		deps = slices.Clone(*old)
	}
	for _, dep := range *more {
		if i := slices.IndexFunc(deps, func(d Dep) bool { return d.Source == dep.Source }); i >= 0 {
			deps[i].Seq = max(deps[i].Seq, dep.Seq)
		} else {
			deps = append(deps, dep)
		}
	}
	s.setDeps(slices.DeleteFunc(deps, func(d Dep) bool {
		finished, _ := d.Source.Outcome(d.Seq)
		return finished
	}))
}

// DependsOn reports whether the stream has a Dep on source that has not been cleared.
func (s *Stream) DependsOn(source Source) bool {
	deps := s.deps.Load()
	return deps != nil && slices.ContainsFunc(*deps, func(d Dep) bool { return d.Source == source })
}

func (s *Stream) setDeps(deps []Dep) {
	if len(deps) == 0 {
		s.deps.Store(nil)
	} else {
		s.deps.Store(&deps)
	}
}

// Broken reports unfinished data that the stream's work rests on, and leaves it
// for the next wait to report too.
func (s *Stream) Broken() error { return firstBroken(s.deps.Load()) }

func firstBroken(deps *[]Dep) error {
	if deps != nil {
		for _, dep := range *deps {
			if err := dep.Err(); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeBroken reports unfinished data once, so that the stream can serve other peers.
func (s *Stream) takeBroken() (broken error) {
	settled := func(d Dep) bool {
		finished, err := d.Source.Outcome(d.Seq)
		if broken == nil {
			broken = err
		}
		return finished || err != nil
	}
	if deps := s.deps.Load(); deps == nil || !slices.ContainsFunc(*deps, settled) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setDeps(slices.DeleteFunc(slices.Clone(*OrZero(s.deps.Load())), settled))
	return broken
}
