package wire

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

// number is an integer that reads any spelling of itself, such as 2e6 or 7.0.
type number int

func (n *number) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	digits, _, _ := strings.Cut(strings.ToLower(text), "e")
	zero := !strings.ContainsAny(digits, "123456789") // and not a fraction that rounds to it
	// ParseFloat bounds the exponent, so that the exact reading stays cheap.
	if f, err := strconv.ParseFloat(text, 64); err == nil && len(text) <= 64 && (f == 0 && zero || f >= 1 && f <= MaxSize) {
		if exact, _, err := big.ParseFloat(text, 10, 256, big.ToZero); err == nil && exact.Cmp(big.NewFloat(float64(int(f)))) == 0 {
			*n = number(f)
			return nil
		}
	}
	return fmt.Errorf("%.32q is not a whole number from 0 to %d", data, MaxSize)
}

type jsonChunk struct {
	Handle []byte `json:"handle"`
	Size   number `json:"size"`
}

type jsonDescriptor struct {
	Version *number      `json:"version"`
	Kind    string       `json:"kind"`
	Device  *string      `json:"device,omitempty"`
	Pool    *string      `json:"pool,omitempty"`
	Handle  []byte       `json:"handle,omitempty"`
	Offset  *number      `json:"offset,omitempty"`
	Size    *number      `json:"size,omitempty"`
	Chunks  *[]jsonChunk `json:"chunks,omitempty"`
}

// JSON gives the JSON form of a descriptor that has no fds.
func (d *Descriptor) JSON() ([]byte, error) {
	if err := d.Check(); err != nil {
		return nil, err
	}
	j := jsonDescriptor{Version: new(number(Version)), Kind: d.Kind.String()}
	if u := d.Device; d.Kind == KindPoolBuffer {
		j.Pool = new(hex.EncodeToString(d.Pool[:]))
	} else {
		j.Device = new(fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]))
	}
	if d.Kind != KindEvent {
		j.Offset, j.Size = new(number(d.Offset)), new(number(d.Size))
	}
	if d.Kind == KindFabric {
		chunks := make([]jsonChunk, len(d.Sizes))
		for i, size := range d.Sizes {
			chunks[i] = jsonChunk{d.Handles[i][:], number(size)}
		}
		j.Chunks = &chunks
	} else {
		j.Handle = d.Handle[:]
	}
	return json.Marshal(j)
}

// FromJSON reads what JSON gave for a descriptor of one kind.
func FromJSON(data []byte, kind Kind) (Descriptor, error) {
	var j jsonDescriptor
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &j)
	switch {
	case j.Version != nil && *j.Version != Version && *j.Version != 0:
		return Descriptor{}, versionError(uint64(*j.Version))
	case err != nil:
		return Descriptor{}, err
	case j.Version == nil || *j.Version == 0:
		return Descriptor{}, errors.New(`it has no "version"`)
	case j.Kind != kind.String():
		return Descriptor{}, fmt.Errorf("its kind is %.32q", j.Kind)
	}
	d, r := Descriptor{Kind: kind}, new(reader)
	if kind == KindPoolBuffer {
		d.Pool = r.id("pool", j.Pool)
	} else {
		d.Device = r.id("device", j.Device)
	}
	if kind != KindEvent {
		d.Offset, d.Size = int(present(r, "offset", j.Offset)), int(present(r, "size", j.Size))
	}
	if kind == KindFabric {
		for _, chunk := range present(r, "chunks", j.Chunks) {
			d.Handles, d.Sizes = append(d.Handles, r.handle(chunk.Handle)), append(d.Sizes, int(chunk.Size))
		}
	} else {
		d.Handle = r.handle(j.Handle)
	}
	if r.err != nil {
		return Descriptor{}, r.err
	}
	return d, d.Check()
}

func present[T any](r *reader, name string, field *T) (value T) {
	if field == nil {
		r.fail("it has no %q", name)
		return value
	}
	return *field
}

func (r *reader) id(name string, field *string) [16]byte {
	text := present(r, name, field)
	raw, err := hex.DecodeString(strings.NewReplacer("gpu-", "", "-", "").Replace(strings.ToLower(text)))
	if err != nil || len(raw) != 16 {
		r.fail("its %s, %.64q, does not have 32 hexadecimal digits", name, text)
		return [16]byte{}
	}
	return [16]byte(raw)
}

func (r *reader) handle(raw []byte) [64]byte {
	if len(raw) != 64 {
		r.fail("a handle has %d bytes, not 64", len(raw))
		return zeros
	}
	return [64]byte(raw)
}
