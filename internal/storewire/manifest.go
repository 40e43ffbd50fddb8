package storewire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/store/safetensors"
)

// The limits of a manifest.
const (
	MaxManifest = 128 << 20
	MaxTensors  = 1 << 20
	MaxDims     = 32
	Alignment   = 256
)

// Tensor is where a tensor lies in an entry's chunks, which follow one another.
type Tensor struct {
	Name   string            `json:"name"`
	DType  safetensors.DType `json:"dtype"`
	Shape  []int             `json:"shape"`
	Offset int               `json:"offset"`
	TiedTo string            `json:"tied_to,omitempty"` // an earlier tensor that has the same bytes
	Size   int               `json:"-"`
}

// Manifest is what a version holds. The server never reads one.
type Manifest struct {
	Metadata map[string]string `json:"metadata"`
	Tensors  []Tensor          `json:"tensors"` // in the order of their names
}

// Find returns a tensor's index.
func (m *Manifest) Find(name string) (int, bool) {
	return slices.BinarySearchFunc(m.Tensors, name, func(t Tensor, name string) int { return strings.Compare(t.Name, name) })
}

// Bytes is the size of the tensors, with tied ones counted once.
func (m *Manifest) Bytes() (total int) {
	for _, t := range m.Tensors {
		if t.TiedTo == "" {
			total += t.Size
		}
	}
	return total
}

func (t *Tensor) measure() (err error) {
	if len(t.Shape) > MaxDims {
		return fmt.Errorf("tensor %.200q has %d dimensions, above the limit of %d", t.Name, len(t.Shape), MaxDims)
	}
	if t.Size, err = t.DType.Size(t.Shape); err != nil {
		return fmt.Errorf("tensor %.200q: %w", t.Name, err)
	}
	return nil
}

// Pack sorts the tensors and gives them offsets, which so depend on nothing but names, sizes and ties. A tie may name
// any tensor that is not tied itself. It returns the room that they take.
func (m *Manifest) Pack() (room int, err error) {
	if len(m.Tensors) > MaxTensors {
		return 0, errs.Invalid("%d tensors are above an entry's limit of %d", len(m.Tensors), MaxTensors)
	}
	for key, value := range m.Metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return 0, errs.Invalid("the metadata for %.200q is not UTF-8", key)
		}
	}
	slices.SortFunc(m.Tensors, func(a, b Tensor) int { return strings.Compare(a.Name, b.Name) })
	group := make([]int, len(m.Tensors))
	for i := range m.Tensors {
		t := &m.Tensors[i]
		if err := t.measure(); err != nil {
			return 0, errs.Invalid("%w", err)
		}
		if !utf8.ValidString(t.Name) || i > 0 && t.Name == m.Tensors[i-1].Name {
			return 0, errs.Invalid("the name of tensor %.200q comes twice, or is not UTF-8", t.Name)
		}
		if group[i] = i; t.TiedTo != "" {
			if t.Name == "" { // it would come first, and the others could not name it
				return 0, errs.Invalid("a tensor with no name cannot be tied")
			}
			other, found := m.Find(t.TiedTo)
			if group[i] = other; !found || m.Tensors[other].TiedTo != "" {
				return 0, errs.Invalid("tensor %.200q is tied to %.200q, which is missing or tied itself", t.Name, t.TiedTo)
			}
		}
	}
	first := map[int]*Tensor{} // of each group
	for i := range m.Tensors {
		t := &m.Tensors[i]
		t.Shape, t.TiedTo = append([]int{}, t.Shape...), ""
		if other := first[group[i]]; other != nil {
			if t.Offset, t.TiedTo = other.Offset, other.Name; t.Size != other.Size {
				return 0, errs.Invalid("tensors %.200q and %.200q are tied, and differ in size", other.Name, t.Name)
			}
			continue
		}
		if int64(t.Size) > maxNumber/MaxChunks-int64(room) {
			return 0, errs.Errorf(errs.ErrOutOfMemory, "the tensors have more than 128 TiB")
		}
		first[group[i]], t.Offset = t, room
		room += (t.Size + Alignment - 1) &^ (Alignment - 1)
	}
	return room, nil
}

// Seal puts the manifest in a file that nobody can change. The fd is the caller's.
func (m *Manifest) Seal() (int, error) {
	data, _ := json.Marshal(m) // it is plain data
	if len(data) > MaxManifest {
		return -1, errs.Invalid("the tensors' names and the metadata take %d bytes, above the limit of %d", len(data), MaxManifest)
	}
	fd, err := sys.SealedFile("cugo-manifest", data)
	if err != nil {
		return -1, sys.Error("write a manifest", err)
	}
	return fd, nil
}

// ReadManifest reads that of an entry, whose fds stay the caller's.
func ReadManifest(entry *Message) (*Manifest, error) {
	if len(entry.FDs) == 0 {
		return nil, errs.Errorf(errs.ErrProtocol, "entry %q came with no manifest", entry.Name)
	}
	room := 0
	for _, size := range entry.Chunks {
		room += size
	}
	size, err := sys.SealedSize(entry.FDs[0], MaxManifest)
	data := make([]byte, size)
	if err == nil {
		err = sys.Pread(entry.FDs[0], data, 0)
	}
	var m *Manifest
	if err == nil {
		m, err = ParseManifest(data, room)
	}
	if err != nil {
		return nil, errs.Errorf(errs.ErrProtocol, "the manifest of entry %q is not valid: %w", entry.Name, err)
	}
	return m, nil
}

// ParseManifest refuses a manifest whose tensors do not lie in room bytes.
func ParseManifest(data []byte, room int) (*Manifest, error) {
	if bytes.Count(data, []byte(",")) >= MaxTensors { // count them first, in elements that take no memory
		var counted struct{ Tensors []struct{} }
		if err := json.Unmarshal(data, &counted); err != nil {
			return nil, err
		} else if len(counted.Tensors) > MaxTensors {
			return nil, errors.New("it has too many tensors")
		}
	}
	m := new(Manifest)
	if err := json.Unmarshal(data, m); err != nil {
		return nil, err
	}
	for i := range m.Tensors {
		t := &m.Tensors[i]
		switch err := t.measure(); {
		case err != nil:
			return nil, err
		case i > 0 && t.Name <= m.Tensors[i-1].Name:
			return nil, fmt.Errorf("tensor %.200q is out of order", t.Name)
		case t.Offset < 0 || t.Offset%Alignment != 0 || t.Offset > room || t.Size > room-t.Offset:
			return nil, fmt.Errorf("tensor %.200q is not aligned, or lies outside the memory", t.Name)
		case t.TiedTo != "" && !t.sharesBytes(m.Tensors[:i]):
			return nil, fmt.Errorf("tensor %.200q is tied to %.200q, which is not the first that has its bytes", t.Name, t.TiedTo)
		}
	}
	return m, nil
}

// sharesBytes reports whether t is tied to one of the earlier tensors, which has its bytes and is not tied.
func (t *Tensor) sharesBytes(earlier []Tensor) bool {
	i, found := (&Manifest{Tensors: earlier}).Find(t.TiedTo)
	return found && earlier[i].TiedTo == "" && earlier[i].Offset == t.Offset && earlier[i].Size == t.Size
}
