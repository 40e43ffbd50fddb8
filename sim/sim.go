// Package sim is a CUDA driver written in Go, for testing without a GPU.
//
// It sits under the bindings, so a program runs the same code on it as on
// hardware. Streams are asynchronous, memory is shared between real processes,
// and calls fail with the statuses that hardware gives. It also reports misuse
// that hardware lets pass; see [Check] and [TakeViolations].
//
// It executes a kernel's PTX on the CPU, and checks every access and barrier.
// A Go function can stand in for a kernel; see [RegisterKernel].
//
// It also stands in for NCCL, as far as package collective uses it.
//
// Nothing in cugo falls back to the simulator. A program opts in with [Enable].
package sim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/loader"
	"github.com/cugo/cugo/sim/internal/driver"
	"github.com/cugo/cugo/sim/internal/entry"
	"github.com/cugo/cugo/sim/internal/machine"
	"github.com/cugo/cugo/sim/internal/nccl"
)

var process struct {
	sync.Mutex
	machine *machine.Machine
	config  Config
	driver  atomic.Pointer[driver.Driver]
}

// introduced holds the exact versions of simulated functions that came between two of the pinned headers.
var introduced = map[string]int{
	"cuCtxCreate_v4": 12050, "cuStreamGetCtx_v2": 12050,
	"cuEventElapsedTime_v2": 12080, "cuStreamGetDevice": 12080,
	"cuCtxGetDevice_v2": 13000, "cuCtxSynchronize_v2": 13000, "cuMemDiscardBatchAsync": 13000,
	"cuMemGetDefaultMemPool": 13000, "cuMemGetMemPool": 13000, "cuMemSetMemPool": 13000,
}

// joinMachine returns the machine of this process. The caller holds its lock.
func joinMachine() (*machine.Machine, error) {
	if process.machine == nil {
		m, err := machine.Open(os.Getenv(machineVariable))
		if err != nil {
			return nil, err
		}
		process.machine = m
	}
	return process.machine, nil
}

// Enable makes the simulator this process's driver. Call it before the first
// use of the driver, for example in TestMain.
//
// A process has one configuration. Enabling it again does nothing, and
// enabling another is an error: test other machines in child processes.
//
// Like the driver, the simulator needs Linux and cgo. Elsewhere the error matches [bindings.ErrNoDriver].
func Enable(cfg Config) error {
	if err := loader.Supported(); err != nil {
		return fmt.Errorf("sim: %w: %w", bindings.ErrNoDriver, err)
	}
	cfg, err := cfg.complete()
	if err != nil {
		return fmt.Errorf("sim: %w", err)
	}
	process.Lock()
	defer process.Unlock()
	if Enabled() {
		if !reflect.DeepEqual(cfg, process.config) {
			return errors.New("sim: the simulator is already enabled with another configuration; use a child process")
		}
		return nil
	}
	m, err := joinMachine()
	if err != nil {
		return fmt.Errorf("sim: %w", err)
	}
	d, err := driver.New(m, cfg.options())
	if err != nil {
		return fmt.Errorf("sim: %w", err)
	}
	entry.Set(d.Handlers(calls.initialized), calls.before)
	newer := map[string]bool{}
	for _, s := range entry.Symbols {
		if cmp.Or(introduced[s.Name], s.Since) > cfg.DriverVersion {
			newer[s.Name] = true
		}
	}
	loader.Install(func(symbol string) unsafe.Pointer {
		if newer[symbol] {
			return nil
		}
		return entry.Lookup(symbol)
	})
	nccl.Set(d, calls.before)
	loader.InstallAs("nccl", nccl.Lookup)
	loader.Observe(d)
	process.config = cfg
	process.driver.Store(d)
	return nil
}

// Enabled reports whether [Enable] has succeeded.
func Enabled() bool { return process.driver.Load() != nil }
