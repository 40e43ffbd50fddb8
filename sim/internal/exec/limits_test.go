package exec

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDeepestCall(t *testing.T) {
	program := build(t, `.func f(.reg .b32 %left) { .reg .pred %last; .reg .b32 %next;
		setp.eq.u32 %last, %left, 1; @%last ret; sub.u32 %next, %left, 1; call f, (%next); ret; }`+"\n", "call f, (%n);")
	require.Nil(t, program.Run(newDevice(4).launch(1, 1, 2048, allChecks)))
	end := program.Run(newDevice(4).launch(1, 1, 2049, allChecks))
	require.NotNil(t, end)
	require.Contains(t, end.Text, "overflowed its stack, 2048 calls deep")
}

func TestLargestStack(t *testing.T) {
	const most = 512 << 10
	local := func(size int) string {
		return fmt.Sprintf(".local .b8 depot[%d]; st.local.u8 [depot+%d], 1;", size, size-1)
	}
	run := func(declarations, body string) *Finding {
		return build(t, declarations, body).Run(newDevice(4).launch(1, 1, 0, allChecks))
	}
	require.Nil(t, run("", local(most)))
	_, err := compileBody(t, "", local(most+1))
	require.ErrorContains(t, err, "512 KiB of local memory")

	callee := ".func f() {" + local(most/2) + "}\n"
	require.Nil(t, run(callee, local(most/2)+"call f;"))
	end := run(callee, local(most/2+1)+"call f;")
	require.NotNil(t, end)
	require.Contains(t, end.Text, "overflowed its stack")
}

func TestMostRegisters(t *testing.T) {
	c := &compiler{function: &function{registers: 1<<18 - 1}}
	require.EqualValues(t, 1<<18-1, c.temporary())
	require.Panics(t, func() { c.temporary() }, "a refusal unwinds the compiler")
}

func TestRacesAreRecordedForTheFirst64MiB(t *testing.T) {
	const pageBytes = pageCells * cellBytes
	m := new(globalMemory)
	m.shadowPages.Store(64<<20/pageBytes - 1)
	global := m.newShadow(2*pageBytes, false)
	require.NotNil(t, global.cell(pageCells-1))
	require.Nil(t, global.cell(pageCells))
	require.NotNil(t, m.newShadow(pageBytes, true).cell(0), "shared memory is always checked")
}
