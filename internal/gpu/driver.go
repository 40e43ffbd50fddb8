package gpu

import (
	"fmt"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// oldestDriver is the first driver version that the core runs on.
const oldestDriver = 12040

var process struct {
	sync.Mutex
	ready   bool
	driver  bindings.Driver
	version int
	devices map[int]*Device
}

// Driver loads and initializes the driver. A failure is not remembered.
func Driver() (driver bindings.Driver, version int, err error) {
	process.Lock()
	defer process.Unlock()
	if process.ready {
		return process.driver, process.version, nil
	}
	if driver, err = bindings.Load(); err != nil {
		return driver, 0, fmt.Errorf("cugo: %w", err)
	}
	if err := driver.Init(0); err != nil {
		return driver, 0, Wrap("initialize the driver", err)
	}
	v, err := driver.DriverGetVersion()
	if err != nil {
		return driver, 0, Wrap("read the driver's version", err)
	}
	if v < oldestDriver {
		return driver, 0, errs.Errorf(errs.ErrUnsupported, "the driver is for CUDA %s; upgrade it to %s or later", versionName(int(v)), versionName(oldestDriver))
	}
	process.ready, process.driver, process.version = true, driver, int(v)
	process.devices = map[int]*Device{}
	return driver, int(v), nil
}

func versionName(v int) string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// Count returns the number of visible devices.
func Count() (int, error) {
	driver, _, err := Driver()
	if err != nil {
		return 0, err
	}
	n, err := driver.DeviceGetCount()
	return int(n), Wrap("count devices", err)
}

// Open returns the one Device of an ordinal.
func Open(ordinal int) (*Device, error) {
	n, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= n {
		return nil, errs.Errorf(errs.ErrNoDevice, "there is no device %d: this process sees %d", ordinal, n)
	}
	process.Lock()
	defer process.Unlock()
	if d := process.devices[ordinal]; d != nil {
		return d, nil
	}
	d, err := newDevice(process.driver, process.version, ordinal)
	if err != nil {
		return nil, err
	}
	process.devices[ordinal] = d
	return d, nil
}

// Ordinal finds a device by UUID without making a context on it.
func Ordinal(id UUID) (int, error) {
	n, err := Count()
	if err != nil {
		return 0, err
	}
	for ordinal := range n {
		_, have, err := identify(process.driver, ordinal)
		if err != nil {
			return 0, err
		}
		if have == id {
			return ordinal, nil
		}
	}
	return 0, errs.Errorf(errs.ErrNoDevice, "device %v is not visible to this process; check CUDA_VISIBLE_DEVICES and the container's devices", id)
}

// OpenUUID returns the one Device with a UUID.
func OpenUUID(id UUID) (*Device, error) {
	process.Lock()
	for _, d := range process.devices {
		if d.uuid == id {
			process.Unlock()
			return d, nil
		}
	}
	process.Unlock()
	ordinal, err := Ordinal(id)
	if err != nil {
		return nil, err
	}
	return Open(ordinal)
}

func identify(driver bindings.Driver, ordinal int) (bindings.Device, UUID, error) {
	handle, err := driver.DeviceGet(int32(ordinal))
	if err != nil {
		return 0, UUID{}, Wrap("find a device", err)
	}
	id, err := driver.DeviceGetUUID(handle)
	return handle, UUID(id), Wrap("read a device's UUID", err)
}

// UUID identifies a device in every process.
type UUID [16]byte

// String gives the form that nvidia-smi prints.
func (u UUID) String() string {
	return fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// UUIDOf names a device without making a context on it.
func UUIDOf(ordinal int) (UUID, error) {
	driver, _, err := Driver()
	if err != nil {
		return UUID{}, err
	}
	_, id, err := identify(driver, ordinal)
	return id, err
}
