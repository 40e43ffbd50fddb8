package sim

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cugo/cugo/sim/internal/driver"
	"github.com/cugo/cugo/sim/internal/exec"
	"github.com/cugo/cugo/sim/internal/machine"
)

// Config describes the simulated machine. The zero value has one device that
// behaves as an H200 does under driver 13.0.
type Config struct {
	// Devices are the machine's devices, at most 16. Nil means one.
	// Processes that share a machine should list the same devices.
	Devices []Device `json:",omitempty"`

	// Visible picks and orders the devices that this process sees, by index or
	// UUID, as CUDA_VISIBLE_DEVICES does. If it is empty, that variable applies.
	Visible string `json:",omitempty"`

	// DriverVersion is the version to pose as, from 12040 up. Zero means 13000.
	// Newer functions are missing, and newer features are refused.
	DriverVersion int `json:",omitempty"`

	// Without lists the features that the machine lacks.
	Without Feature `json:",omitempty"`

	// Fabric says whether fabric handles work.
	Fabric Fabric `json:",omitempty"`

	// IMEXChannel is this process's channel. A fabric handle opens only under its exporter's.
	IMEXChannel int `json:",omitempty"`

	// SkipKernelChecks lists the checks that PTX kernels run without.
	SkipKernelChecks KernelCheck `json:",omitempty"`
}

// KernelCheck is a set of checks of a kernel's PTX. Bounds, alignment and use after free are always checked.
type KernelCheck uint32

// The checks that [Config.SkipKernelChecks] can turn off.
const (
	CheckUninitialized KernelCheck = 1 << iota // finds [UninitializedRead]
	CheckRaces                                 // finds [DataRace]
	CheckBarriers                              // finds [DivergentBarrier], and a [Deadlock] of threads that spin

	allKernelChecks = 1<<iota - 1
)

// Device describes a simulated device. Its zero fields get defaults.
type Device struct {
	Name   string   // "Simulated GPU" by default
	UUID   [16]byte // by default derived from the device's index
	Memory int64    // in bytes, 16 GiB by default; only touched memory costs the host any

	// Architecture is the compute capability to pose as, such as 86 for 8.6: one of 70, 75,
	// 80, 86, 87, 89, 90, 100, 103, 120 and 121. Zero means 90. It decides which images load,
	// the limits of a multiprocessor, and whether there are clusters.
	Architecture int `json:",omitempty"`
}

// Feature is a set of capabilities that a machine may lack.
type Feature uint32

// The features that [Config.Without] can take away.
const (
	Pools             Feature = 1 << iota // stream-ordered allocation
	PoolSharing                           // pools that can be exported
	VirtualMemory                         // reserving addresses and mapping memory into them
	HostNUMA                              // pools and virtual memory on a host NUMA node
	ConcurrentManaged                     // managed pools, prefetch, and advice about devices
	SharedShm                             // a /dev/shm in common with other processes, which IPC events need
	PeerAccess                            // access by one device to another's memory
	RDMA                                  // virtual memory that is fit for GPUDirect RDMA
	NUMA                                  // NUMA on the host; without it, a device's nearest node reads as -1
	SharedPoolTrim                        // shareable pools that give memory back before they are destroyed

	allFeatures = 1<<iota - 1
)

// Fabric is the state of a machine's support for fabric handles.
type Fabric int

// The states of fabric support.
const (
	FabricRefused Fabric = iota // devices report support, but the process has no IMEX channel
	FabricAbsent                // devices report no support
	FabricWorking               // handles work between processes with the same channel
)

const (
	defaultMemory  = 16 << 30
	maxMemory      = 1 << 40
	defaultVersion = 13000
	oldestVersion  = 12040
)

// complete checks a configuration and fills in its defaults.
func (c Config) complete() (Config, error) {
	c.DriverVersion = cmp.Or(c.DriverVersion, defaultVersion)
	switch {
	case c.DriverVersion < oldestVersion:
		return c, fmt.Errorf("driver version %d is older than %d, which stands for 12.4", c.DriverVersion, oldestVersion)
	case len(c.Devices) > machine.MaxDevices:
		return c, fmt.Errorf("%d devices are more than the %d that a machine holds", len(c.Devices), machine.MaxDevices)
	case c.Without&^allFeatures != 0:
		return c, fmt.Errorf("unknown features %#x", uint32(c.Without&^allFeatures))
	case c.SkipKernelChecks&^allKernelChecks != 0:
		return c, fmt.Errorf("unknown kernel checks %#x", uint32(c.SkipKernelChecks&^allKernelChecks))
	case c.Fabric < FabricRefused || c.Fabric > FabricWorking:
		return c, fmt.Errorf("unknown fabric state %d", c.Fabric)
	}
	if c.Devices = slices.Clone(c.Devices); len(c.Devices) == 0 {
		c.Devices = []Device{{}}
	}
	for i := range c.Devices {
		d := &c.Devices[i]
		d.Name, d.Memory = cmp.Or(d.Name, "Simulated GPU"), cmp.Or(d.Memory, defaultMemory)
		d.UUID = cmp.Or(d.UUID, [16]byte(append([]byte{byte(0xa0 + i)}, "cugo simulation"...)))
		if d.Memory < 0 || d.Memory > maxMemory {
			return c, fmt.Errorf("device %d: %d bytes of memory is not between 0 and 1 TiB", i, d.Memory)
		}
		d.Architecture = cmp.Or(d.Architecture, driver.DefaultArchitecture)
		if known := driver.Architectures(); !slices.Contains(known, d.Architecture) {
			return c, fmt.Errorf("device %d: architecture %d is not one of %v, where 86 stands for compute capability 8.6", i, d.Architecture, known)
		}
		if same := slices.IndexFunc(c.Devices, func(o Device) bool { return o.UUID == d.UUID }); same != i {
			return c, fmt.Errorf("devices %d and %d have the same UUID", same, i)
		}
	}
	return c, nil
}

// visible returns the indexes of the devices that this process sees. As with
// the driver, the list ends at an entry that names no device, and a repeat voids it.
func (c Config) visible() (indexes []int) {
	list, set := c.Visible, true
	if list == "" {
		list, set = os.LookupEnv("CUDA_VISIBLE_DEVICES")
	}
	if !set {
		for i := range c.Devices {
			indexes = append(indexes, i)
		}
		return indexes
	}
	for name := range strings.SplitSeq(list, ",") {
		i := c.deviceNamed(strings.TrimSpace(name))
		if i < 0 {
			break
		}
		if slices.Contains(indexes, i) {
			return nil
		}
		indexes = append(indexes, i)
	}
	return indexes
}

// deviceNamed returns the device with an index or a unique UUID prefix, or -1.
func (c Config) deviceNamed(name string) int {
	if i, err := strconv.Atoi(name); err == nil && i < len(c.Devices) {
		return i
	}
	found := -1
	if prefix, ok := strings.CutPrefix(name, "GPU-"); ok {
		prefix = strings.ToLower(strings.ReplaceAll(prefix, "-", ""))
		for i, d := range c.Devices {
			if strings.HasPrefix(hex.EncodeToString(d.UUID[:]), prefix) {
				if found >= 0 {
					return -1
				}
				found = i
			}
		}
	}
	return found
}

func (c Config) options() driver.Options {
	has := func(f Feature) bool { return c.Without&f == 0 }
	checks := func(k KernelCheck) bool { return c.SkipKernelChecks&k == 0 }
	o := driver.Options{
		Version: c.DriverVersion,
		Pools:   has(Pools), PoolSharing: has(PoolSharing), VirtualMemory: has(VirtualMemory), HostNUMA: has(HostNUMA),
		ConcurrentManaged: has(ConcurrentManaged), SharedShm: has(SharedShm), PeerAccess: has(PeerAccess), RDMA: has(RDMA),
		NUMA: has(NUMA), SharedPoolTrim: has(SharedPoolTrim),
		FabricReported: c.Fabric != FabricAbsent, FabricWorks: c.Fabric == FabricWorking, Channel: uint64(c.IMEXChannel),
		Checks: exec.Checks{Uninitialized: checks(CheckUninitialized), Races: checks(CheckRaces), Synchronization: checks(CheckBarriers)},
		Kernel: kernelNamed, Report: report,
	}
	for _, i := range c.visible() {
		d := c.Devices[i]
		o.Devices = append(o.Devices, driver.DeviceOptions{Index: i, Name: d.Name, UUID: d.UUID, Memory: d.Memory, Architecture: d.Architecture})
	}
	return o
}
