// Package driver holds the tests that keep the simulator honest. Each one states
// how the driver behaves, through the bindings alone, and runs unchanged on the
// simulator and, with CUGO_TEST_DRIVER=gpu, on a GPU.
package driver
