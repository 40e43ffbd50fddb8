package core

import (
	"bytes"
	"debug/elf"
	"errors"
	"strings"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/compiler"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// linked returns image in a form whose kernels can run. The driver loads a relocatable cubin, and then refuses its kernels.
func linked(dev *gpu.Device, image []byte) (whole []byte, err error) {
	if !bytes.HasPrefix(image, []byte(elf.ELFMAG)) {
		return image, nil
	}
	relocatable, undefined, _ := compiler.Unlinked(image) // the driver is the judge of a damaged cubin
	if !relocatable {
		return image, nil
	}
	if len(undefined) > 0 {
		return nil, errs.Invalid("the cubin is relocatable, and must define %s or first be linked with code that does", strings.Join(undefined, ", "))
	}
	driver := dev.Driver()
	state, err := driver.LinkCreate(0, 0, 0)
	if err != nil {
		return nil, err
	}
	defer func() {
		err = errors.Join(err, dev.Cleanup("destroy a linker", func() error { return driver.LinkDestroy(state) }))
	}()
	if err := driver.LinkAddData(state, bindings.JITInputCubin, unsafe.Pointer(&image[0]), uint64(len(image)), "module", nil, nil); err != nil {
		return nil, err
	}
	start, size, err := driver.LinkComplete(state)
	if err != nil {
		return nil, err
	}
	return bytes.Clone(unsafe.Slice((*byte)(gpu.Pointer(start)), size)), nil
}
