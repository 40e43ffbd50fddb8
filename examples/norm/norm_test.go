package norm

import (
	"math"
	"os"
	"testing"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
)

func TestMain(m *testing.M) {
	if os.Getenv("CUGO_TEST_DRIVER") != "gpu" {
		check(sim.Enable(sim.Config{}))
	}
	m.Run()
}

func TestRMSNorm(t *testing.T) {
	sim.Check(t) // a race or a read of unset memory fails the test
	dev := must(core.OpenDevice(0))
	s, k, pool := must(dev.NewStream()), must(LoadNorm(dev)), must(memory.Default(dev))
	defer s.Close()
	defer k.Close()
	in, out := must(memory.NewArray[float32](s, pool, 4)), must(memory.NewArray[float32](s, pool, 4))
	defer in.Close()
	defer out.Close()

	check(in.Upload(t.Context(), s, []float32{1, 7, -3, 3}))
	twoRows := core.LaunchConfig{Grid: core.Dim{X: 2}, Block: core.Dim{X: 32}}
	check(k.RMSNorm(s, twoRows, out, in, 2, 1e-6)) // a wrong type does not compile
	got := make([]float32, out.Len())
	check(out.Download(t.Context(), s, got))

	for i, want := range []float64{0.2, 1.4, -1, 1} {
		if !(math.Abs(float64(got[i])-want) < 1e-5) {
			t.Errorf("element %d is %v, and should be %v", i, got[i], want)
		}
	}
}

func must[T any](v T, err error) T { check(err); return v }

func check(err error) {
	if err != nil {
		panic(err)
	}
}
