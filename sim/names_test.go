//go:build linux && cgo

package sim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	dt "github.com/cugo/cugo/internal/testing/drivertest"
	"github.com/cugo/cugo/sim"
)

// mangledPTX has the kernels fill(), ops::tile<1, 2>() and lost(). All threads of fill write one shared word.
const mangledPTX = `.version 8.0
.target sm_70
.address_size 64
.extern .func _ZN3ops6absentEv();
.entry _Z4fillv() {
	.reg .u32 %t;
	.shared .align 4 .b8 _ZZ4fillvE4word[4];
	.loc 1 7 0
	mov.u32 %t, %tid.x;
	st.shared.u32 [_ZZ4fillvE4word], %t;
	ret;
}
.entry _ZN3ops4tileILi1ELi2EEEvv() { ret; }
.entry _Z4lostv() { call.uni _ZN3ops6absentEv, (); ret; }
.file 1 "gr\303\266\303\237e.cu"
`

// runMangled runs a kernel of mangledPTX to its end, with two threads.
func runMangled(r *dt.Rig, symbol string) error {
	f := dt.Must(r.ModuleGetFunction(r.Module(mangledPTX), symbol))
	if err := r.LaunchKernel(f, 1, 1, 1, 2, 1, 1, 0, r.S, 0, 0); err != nil {
		return err
	}
	return r.StreamSynchronize(r.S)
}

func TestReportsHaveTheNamesOfTheSource(t *testing.T) {
	r := dt.New(t)
	r.OK(runMangled(r, "_Z4fillv"))
	require.Error(t, runMangled(r, "_Z4lostv"))
	found := sim.TakeViolations()
	require.Len(t, found, 2)
	assert.Regexp(t, `^kernel fill: .* at größe\.cu:7 .* shared variable fill\(\)::word`, found[0].Detail)
	assert.Regexp(t, `^kernel "lost" .* calls ops::absent,`, found[1].Detail)
}

func TestRegisterKernelTakesANameOrASymbol(t *testing.T) {
	const tile = "_ZN3ops4tileILi1ELi2EEEvv"
	r := dt.New(t)
	ran := make(chan string, 1)
	for _, step := range [][2]string{{"fill", "_Z4fillv"}, {"ops::tile<1,2>", tile}, {"ops::tile<1, 2>", tile}, {tile, tile}} {
		name, symbol := step[0], step[1]
		sim.RegisterKernel(name, func(*sim.Launch) { ran <- name })
		t.Cleanup(func() { sim.RegisterKernel(name, nil) })
		r.OK(runMangled(r, symbol))
		require.Len(t, ran, 1, name)
		assert.Equal(t, name, <-ran)
	}
}
