package gpu

import "slices"

// Site is the Backing of addresses whose memory comes and goes.
type Site interface {
	Backing
	// Enter keeps the memory under a until Leave, and fails if there is none.
	Enter(a *Alloc) error
	Leave()
	// Use notes work on s, which the memory must outlast. The caller has entered.
	Use(s *Stream)
	// ReadOnly reports whether the memory that is there now must not be written.
	ReadOnly() bool
}

func (a *Alloc) site() Site { return a.Root().backing.(Site) }

func (a *Alloc) enterSite() error { return a.site().Enter(a.Root()) }

func (a *Alloc) useSiteOn(s *Stream) {
	c := s.capture
	if c == nil {
		a.site().Use(s)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.sited, a) {
		c.sited = append(c.sited, a)
	}
}

// IsReadOnly reports whether the memory must not be written.
func (a *Alloc) IsReadOnly() bool {
	return a.traits&ReadOnly != 0 || a.traits&Sited != 0 && a.site().ReadOnly()
}
