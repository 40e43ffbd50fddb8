package ipc_test

import (
	"errors"
	"log"
	"os"
	"testing"

	"github.com/cugo/cugo/sim"
)

func TestMain(m *testing.M) {
	check(sim.Enable(sim.Config{Fabric: sim.FabricWorking}))
	os.Exit(m.Run())
}

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
