package entry_test

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/loader"
	"github.com/cugo/cugo/sim/internal/entry"
)

func install(t testing.TB, h *entry.Handlers, before func(string) bindings.Result) bindings.Driver {
	entry.Set(h, before)
	loader.Install(entry.Lookup)
	t.Cleanup(func() {
		loader.Install(nil)
		entry.FastThreadCalls(false)
	})
	d, err := bindings.Load()
	require.NoError(t, err)
	return d
}

func TestEveryKindOfArgumentArrives(t *testing.T) {
	var got []any
	d := install(t, &entry.Handlers{
		MemAdvise: func(_ *entry.Thread, p bindings.DevicePtr, n uint64, a bindings.MemAdvise, l bindings.MemLocation) bindings.Result {
			got = append(got, p, n, a, l)
			return bindings.Success
		},
		TexRefSetMipmapLevelClamp: func(_ *entry.Thread, _ bindings.TexRef, lo, hi float32) bindings.Result {
			got = append(got, lo, hi)
			return bindings.Success
		},
		IPCOpenMemHandle: func(_ *entry.Thread, p *bindings.DevicePtr, h bindings.IPCMemHandle, flags uint32) bindings.Result {
			*p = bindings.DevicePtr(h[63]) + bindings.DevicePtr(flags)
			return bindings.Success
		},
		ModuleGetFunction: func(_ *entry.Thread, _ *bindings.Function, _ bindings.Module, name *byte) bindings.Result {
			got = append(got, entry.GoString(name))
			return bindings.ErrNotFound
		},
		FuncGetName: func(_ *entry.Thread, name **byte, _ bindings.Function) bindings.Result {
			*name = entry.CString("scale")
			return bindings.Success
		},
		MemcpyDtoH: func(_ *entry.Thread, dst unsafe.Pointer, _ bindings.DevicePtr, n uint64) bindings.Result {
			copy(unsafe.Slice((*byte)(dst), n), "abc")
			return bindings.Success
		},
	}, nil)

	where := bindings.MemLocation{Type: bindings.MemLocationTypeDevice, ID: -2}
	require.NoError(t, d.MemAdvise(1<<63, 7, bindings.MemAdviseSetReadMostly, where))
	require.NoError(t, d.TexRefSetMipmapLevelClamp(0, 0.5, -3))
	_, err := d.ModuleGetFunction(0, "kernels"[:6])
	assert.Equal(t, bindings.ErrNotFound, err)
	assert.Equal(t, []any{bindings.DevicePtr(1 << 63), uint64(7), bindings.MemAdviseSetReadMostly, where, float32(0.5), float32(-3), "kernel"}, got)

	p, err := d.IPCOpenMemHandle(bindings.IPCMemHandle{63: 40}, 2)
	require.NoError(t, err)
	assert.EqualValues(t, 42, p)
	name, err := d.FuncGetName(0)
	require.NoError(t, err)
	assert.Equal(t, "scale", name)
	var dst [3]byte
	require.NoError(t, d.MemcpyDtoH(unsafe.Pointer(&dst), 0, 3))
	assert.Equal(t, "abc", string(dst[:]))
}

func TestUnhandledAndInjectedStatuses(t *testing.T) {
	d := install(t, &entry.Handlers{}, func(symbol string) bindings.Result {
		if symbol == "cuMemFree_v2" {
			return bindings.ErrUnknown
		}
		return bindings.Success
	})
	assert.Equal(t, bindings.ErrNotSupported, d.Init(0))
	assert.Equal(t, bindings.ErrUnknown, d.MemFree(0))
	assert.Nil(t, entry.Lookup("cuMemFree"))
}

func TestFastPathsShareThreadState(t *testing.T) {
	runtime.LockOSThread() // for good, so that the thread's state dies with the test
	var seen entry.Thread
	d := install(t, &entry.Handlers{StreamQuery: func(thread *entry.Thread, _ bindings.Stream) bindings.Result {
		seen = *thread
		return bindings.Success
	}}, nil)
	entry.FastThreadCalls(true)
	entry.TrustContext(5, true)
	require.NoError(t, d.In(5).Relaxed().StreamQuery(0))
	assert.EqualValues(t, 5, seen.Context)
	assert.Equal(t, bindings.StreamCaptureModeRelaxed, seen.CaptureMode)
	assert.NotZero(t, seen.ID)

	entry.TrustContext(6, true)
	entry.TrustContext(6, false)
	assert.Equal(t, bindings.ErrNotSupported, d.In(6).StreamQuery(0), "an untrusted context goes to the handler")
}

func BenchmarkCall(b *testing.B) {
	d := install(b, &entry.Handlers{StreamQuery: func(*entry.Thread, bindings.Stream) bindings.Result { return bindings.Success }}, nil)
	entry.FastThreadCalls(true)
	entry.TrustContext(5, true)
	for b.Loop() {
		if err := d.In(5).StreamQuery(0); err != nil {
			b.Fatal(err)
		}
	}
}
