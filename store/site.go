package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/vmm"
)

// site is the addresses of an entry's tensors, and the buffers that have been made over them.
type site struct {
	reservation *memory.Reservation
	manifest    *storewire.Manifest
	views       map[int]*memory.Buffer
}

// reserve takes the addresses for b, and maps it. While they are empty, work on them fails with whenEmpty.
func (s *site) reserve(b *memory.Buffer, whenEmpty error) (err error) {
	if s.reservation, err = memory.NewReservation(b.Device(), b.Size(), memory.ReservationOptions{}); err != nil {
		return err
	}
	whenShared := errs.Invalid("a stored tensor cannot be sent: have the peer open the entry, or send a copy that is in a memory.Arena")
	(*vmm.Reservation)(s.reservation).Reword(whenEmpty, whenShared)
	return s.reservation.Map(b)
}

func (s *site) tensor(name string) (Tensor, error) {
	i, found := s.manifest.Find(name)
	if !found {
		return Tensor{}, errs.Errorf(ErrNotFound, "the entry has no tensor %.200q", name)
	}
	placed := s.manifest.Tensors[i]
	if s.views[i].Ptr() == 0 { // it was never made, or the user has closed it
		view, err := s.reservation.View(placed.Offset, placed.Size)
		if err != nil {
			return Tensor{}, err
		}
		s.views[i] = view
	}
	t := tensorOf(placed)
	t.Buffer = s.views[i]
	return t, nil
}

func (s *site) close() (err error) {
	for _, view := range s.views {
		err = errors.Join(err, view.Close())
	}
	clear(s.views)
	return errors.Join(err, s.reservation.Close())
}

func tie(t storewire.Tensor) string {
	if t.TiedTo == "" {
		return "not tied"
	}
	return fmt.Sprintf("tied to %.200q", t.TiedTo)
}

// differences says how the tensors of b differ from those of a. It is empty if they lie alike.
func differences(a, b *storewire.Manifest) string {
	const most = 5
	var found, moved []string
	for _, t := range a.Tensors {
		i, ok := b.Find(t.Name)
		if !ok {
			found = append(found, fmt.Sprintf("%.200q is gone", t.Name))
			continue
		}
		switch u := b.Tensors[i]; {
		case t.DType != u.DType || !slices.Equal(t.Shape, u.Shape):
			found = append(found, fmt.Sprintf("%.200q is %s%v and was %s%v", t.Name, u.DType, u.Shape, t.DType, t.Shape))
		case t.TiedTo != u.TiedTo:
			found = append(found, fmt.Sprintf("%.200q is %s and was %s", t.Name, tie(u), tie(t)))
		case t.Offset != u.Offset:
			moved = append(moved, fmt.Sprintf("%.200q has moved", t.Name))
		}
	}
	for _, u := range b.Tensors {
		if _, ok := a.Find(u.Name); !ok {
			found = append(found, fmt.Sprintf("%.200q is new", u.Name))
		}
	}
	if found == nil { // otherwise those only follow from the rest
		found = moved
	}
	if len(found) > most {
		found = append(found[:most], fmt.Sprintf("and %d more", len(found)-most))
	}
	return strings.Join(found, ", ")
}
