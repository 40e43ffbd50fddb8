package driver

import (
	"bytes"
	"debug/elf"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
)

// linker takes one cubin. The simulator does not execute cubins, so it has only the file's type to change.
type linker struct{ cubin []byte }

const (
	elfHeaderSize = 64
	elfTypeOffset = 16
)

func (c call) linkCreate(_ uint32, _, _ uintptr, out *cu.LinkState) {
	c.current()
	given(out)
	*out = cu.LinkState(c.add(&linker{}))
}

func (c call) linkAddData(h cu.LinkState, kind cu.JITInputType, data unsafe.Pointer, size uint64, _ *byte, _ uint32, _ *cu.JITOption, _ *uintptr) {
	l := lookup[*linker](c.Driver, h, cu.ErrInvalidHandle)
	valid(data != nil && size >= elfHeaderSize)
	need(kind == cu.JITInputCubin && l.cubin == nil, cu.ErrNotSupported)
	_, status, _ := c.compile(data, c.current().device.Architecture)
	need(status == cu.Success, status)
	l.cubin = bytes.Clone(unsafe.Slice((*byte)(data), size))
}

func (c call) linkComplete(h cu.LinkState, out *uintptr, size *uint64) {
	l := lookup[*linker](c.Driver, h, cu.ErrInvalidHandle)
	valid(l.cubin != nil)
	l.cubin[elfTypeOffset] = byte(elf.ET_EXEC)
	*given(out), *given(size) = uintptr(unsafe.Pointer(&l.cubin[0])), uint64(len(l.cubin))
}

func (c call) linkDestroy(h cu.LinkState) {
	lookup[*linker](c.Driver, h, cu.ErrInvalidHandle)
	delete(c.objects, uintptr(h))
}
