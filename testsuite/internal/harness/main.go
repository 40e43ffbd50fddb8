// Package harness runs one test binary on the simulator or on a GPU, with real child
// processes, and checks that each scenario gives back all that it took.
//
// The environment chooses how:
//
//	CUGO_TEST_DRIVER          sim (the default) or gpu; with gpu, having none is a failure
//	CUGO_TEST_DRIVER_VERSION  the version that the simulator poses as, such as 12040
//	CUGO_TEST_GC              1 to collect garbage all the time
//	CUGO_TEST_SANITIZER       1 under compute-sanitizer, which takes device memory and files of its own
//	CUGO_TEST_SHARED_GPU      1 while other programs use the GPU, so that its free memory says nothing
package harness

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/sim"
)

// Timeout ends a wait that should have ended by itself, so that a hang is a failure.
const Timeout = 30 * time.Second

// config is this process's simulated machine, which its children inherit.
var config sim.Config

// OnGPU reports whether the tests run on hardware.
func OnGPU() bool { return os.Getenv("CUGO_TEST_DRIVER") == "gpu" }

func sanitized() bool { return os.Getenv("CUGO_TEST_SANITIZER") == "1" }

// Config returns this process's simulated machine.
func Config() sim.Config { return config }

// Main is the whole of a TestMain. In a child process it runs the child's role.
func Main(m *testing.M) { MainWithout(m, 0) }

// MainWithout is [Main] with fewer checks of kernels. A suite that runs the same few over gigabytes leaves out races.
func MainWithout(m *testing.M, skipped sim.KernelCheck) {
	if err := setUp(skipped); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
	if name := os.Getenv(roleVariable); name != "" {
		play(name)
	}
	os.Exit(m.Run())
}

func setUp(skipped sim.KernelCheck) (err error) {
	core.SetWarningHandler(noteWarning)
	if os.Getenv("CUGO_TEST_GC") == "1" {
		debug.SetGCPercent(1)
		go func() {
			for range time.Tick(time.Millisecond) {
				runtime.GC()
			}
		}()
	}
	switch driver := os.Getenv("CUGO_TEST_DRIVER"); driver {
	case "gpu":
		if os.Getenv(roleVariable)+os.Getenv(isolatedVariable) == "" { // a child's first call is its own
			_, err = core.OpenDevice(0)
		}
		return err
	case "", "sim":
	default:
		return fmt.Errorf("CUGO_TEST_DRIVER is %q, not sim or gpu", driver)
	}
	if config, _, err = sim.ConfigFromEnv(); err != nil {
		return err
	}
	if version := os.Getenv("CUGO_TEST_DRIVER_VERSION"); version != "" && config.DriverVersion == 0 {
		if config.DriverVersion, err = strconv.Atoi(version); err != nil {
			return fmt.Errorf("CUGO_TEST_DRIVER_VERSION: %w", err)
		}
	}
	config.SkipKernelChecks |= skipped
	// This kernel is there to hold up its stream. Its PTX would take a core from the work that goes on meanwhile.
	sim.RegisterKernel("spin", func(l *sim.Launch) { time.Sleep(sim.Arg[time.Duration](l, 0)) })
	return sim.Enable(config)
}
