package core

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Device is a GPU with its primary context. A process has one Device for each GPU,
// so they compare with ==. It lasts as long as the process and has no Close.
type Device gpu.Device

func (d *Device) impl() *gpu.Device { return (*gpu.Device)(d) }

// DriverVersion returns the newest CUDA version that the driver supports, as
// 1000*major + 10*minor.
func DriverVersion() (int, error) {
	_, version, err := gpu.Driver()
	return version, err
}

// DeviceCount returns the number of devices that this process sees.
func DeviceCount() (int, error) { return gpu.Count() }

// OpenDevice returns the device with an ordinal, counted from 0 among those that
// CUDA_VISIBLE_DEVICES leaves. The first call for a device waits for any work that
// other code has queued on it.
func OpenDevice(ordinal int) (*Device, error) {
	d, err := gpu.Open(ordinal)
	return (*Device)(d), err
}

// OpenDeviceByUUID returns the device with a UUID.
func OpenDeviceByUUID(id UUID) (*Device, error) {
	d, err := gpu.OpenUUID(gpu.UUID(id))
	return (*Device)(d), err
}

// Ordinal returns the device's index in this process.
func (d *Device) Ordinal() int { return gpu.OrZero(d.impl()).Ordinal() }

// UUID returns the device's name in every process.
func (d *Device) UUID() UUID { return UUID(gpu.OrZero(d.impl()).UUID()) }

// Name returns the product name.
func (d *Device) Name() string { return gpu.OrZero(d.impl()).Name() }

// String gives the ordinal and the name.
func (d *Device) String() string { return fmt.Sprintf("device %d (%s)", d.Ordinal(), d.Name()) }

// Handle returns the CUdevice.
func (d *Device) Handle() bindings.Device { return gpu.OrZero(d.impl()).Handle() }

// Context returns the primary CUcontext.
func (d *Device) Context() bindings.Context { return gpu.OrZero(d.impl()).Context() }

// Attribute reads one of the device's properties (cuDeviceGetAttribute).
func (d *Device) Attribute(attr bindings.DeviceAttribute) (int, error) {
	if err := d.impl().Check(); err != nil {
		return 0, err
	}
	return d.impl().Attribute(attr)
}

// ComputeCapability returns the architecture, such as 9 and 0 for sm_90.
func (d *Device) ComputeCapability() (major, minor int, err error) {
	if major, err = d.Attribute(bindings.DeviceAttributeComputeCapabilityMajor); err != nil {
		return 0, 0, err
	}
	minor, err = d.Attribute(bindings.DeviceAttributeComputeCapabilityMinor)
	return major, minor, err
}

// Memory returns the bytes that no process holds, and those that the device has
// (cuMemGetInfo). What pools keep for reuse is not free.
func (d *Device) Memory() (free, total int, err error) {
	if err := d.impl().Check(); err != nil {
		return 0, 0, err
	}
	d.impl().FlushReleases()
	f, t, err := d.impl().Driver().MemGetInfo()
	return int(f), int(t), d.impl().Wrap("read free memory", err)
}

// CanAccess reports whether kernels on d can be let into peer's memory
// (cuDeviceCanAccessPeer).
func (d *Device) CanAccess(peer *Device) (bool, error) { return d.impl().CanAccess(peer.impl()) }

// Sync waits for the work now queued on all of cugo's streams of the device, and for
// the frees that were waiting for it. Like [Stream.Sync], it fails if some of that
// work used data that another process did not finish.
func (d *Device) Sync(ctx context.Context) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	return d.impl().Sync(ctx)
}

// Err returns an error that matches [ErrContextLost] if a kernel has faulted, and another
// if the driver cannot say. It does not wait, so it suits a health check.
func (d *Device) Err() error {
	if err := d.impl().Check(); err != nil {
		return err
	}
	return d.impl().Probe()
}

// Do runs fn on a locked thread on which the device's context is current, as
// cuBLAS, TensorRT and other C libraries need. Afterwards the thread has the context
// that it had before.
func (d *Device) Do(fn func() error) (err error) {
	if err := d.impl().Check(); err != nil {
		return err
	}
	if fn == nil {
		return errs.Missing("function")
	}
	driver, _, err := gpu.Driver()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, err := driver.CtxGetCurrent()
	if err != nil {
		return d.impl().Wrap("read the thread's context", err)
	}
	if err := driver.CtxPushCurrent(d.Context()); err != nil {
		return d.impl().Wrap("make a context current", err)
	}
	defer func() {
		op := fmt.Sprintf("put back the thread's context %#x in place of device %d's", before, d.Ordinal())
		err = errors.Join(err, d.impl().Cleanup(op, func() error {
			_, err := driver.CtxPopCurrent()
			return err
		}))
	}()
	return fn()
}
