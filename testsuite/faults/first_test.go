package faults

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var someUUID = core.UUID{1, 2, 3}

// firstUses make something that the process then keeps, so each try needs a fresh one.
var firstUses = map[string]func(t *testing.T) operation{
	"core.DriverVersion":    func(*testing.T) operation { return get(core.DriverVersion) },
	"core.OpenDevice":       func(*testing.T) operation { return func() error { return h.Err(core.OpenDevice(0)) } },
	"core.OpenDeviceByUUID": func(*testing.T) operation { return func() error { return h.Err(core.OpenDeviceByUUID(someUUID)) } },
	"memory.Upload small":   firstUpload(size),
	"memory.Upload large":   firstUpload(4 * h.MiB),
}

func firstUpload(n int) func(*testing.T) operation {
	return func(t *testing.T) operation {
		ctx, data := context.Background(), make([]byte, n)
		s := h.Own(h.Must(core.OpenDevice(0))(t).NewStream())(t)
		b := h.Own(memory.Plain().Alloc(s, n))(t)
		data[n-1] = seed
		t.Cleanup(func() {
			last := make([]byte, 1)
			view := h.Must(b.View(n-1, 1))(t)
			require.NoError(t, errors.Join(memory.Download(ctx, s, last, view), view.Close()))
			require.EqualValues(t, seed, last[0])
		})
		return func() error {
			defer h.Eventually(t, "the copy has run", func() bool { return h.Must(s.Finished())(t) })
			return memory.Upload(ctx, s, b, data)
		}
	}
}

type firstTry struct {
	Name  string
	Fault sim.Fault // none if it names no function
}

// firstOutcome is what a process made, and holds after the operation has succeeded.
type firstOutcome struct {
	Calls    []string
	Live     sim.Counts
	FDs      int
	Contexts int
}

var firstUser = h.NewRole("first user", func(t *testing.T, parent *h.Parent) {
	var try firstTry
	parent.Recv(&try)
	op := firstUses[try.Name](t)
	stop := sim.Record()
	if try.Fault.Function != "" {
		failed, err := under(try.Fault, op)
		require.True(t, failed, "the call was not made this time")
		if try.Fault.Status == bindings.ErrOutOfMemory {
			require.NoError(t, err, "an allocation is tried again")
		} else {
			require.ErrorIs(t, err, try.Fault.Status)
		}
	}
	require.NoError(t, op())
	outcome := firstOutcome{Calls: stop(), Live: sim.Live(), FDs: len(h.FDs(t))}
	for _, name := range outcome.Calls {
		outcome.Contexts += map[string]int{"cuDevicePrimaryCtxRetain": 1, "cuDevicePrimaryCtxRelease": -1}[name]
	}
	if try.Fault.Function == "cuDevicePrimaryCtxRetain" {
		outcome.Contexts-- // a failed call is recorded too
	}
	parent.Send(outcome)
	require.Empty(t, h.TakeWarnings())
	require.Empty(t, sim.TakeViolations())
})

// copyCalls are left to TestEachCall: they are not about first use.
var copyCalls = []string{"cuStreamQuery", "cuMemcpyHtoDAsync", "cuEventRecord", "cuEventSynchronize", "cuStreamSynchronize"}

func TestEachCallOfAFirstUse(t *testing.T) {
	run := func(t *testing.T, try firstTry) (outcome firstOutcome) {
		child := firstUser.Start(t, h.Machine(sim.Config{Devices: []sim.Device{{UUID: someUUID}}}))
		child.Send(try)
		child.Recv(&outcome)
		child.Wait()
		return outcome
	}
	for _, name := range sortedKeys(firstUses) {
		t.Run(name, func(t *testing.T) {
			want := run(t, firstTry{Name: name})
			calls := slices.DeleteFunc(callsIn(want.Calls), func(c call) bool {
				return slices.Contains(copyCalls, c.name) || slices.Contains(greenCalls, c.name)
			})
			require.NotEmpty(t, calls)
			for _, c := range calls {
				statuses := []bindings.Result{bindings.ErrUnknown}
				if slices.Contains(allocators, c.name) {
					statuses = append(statuses, bindings.ErrOutOfMemory)
				}
				t.Run(c.String(), func(t *testing.T) {
					t.Parallel() // nothing here measures this process
					for _, status := range statuses {
						got := run(t, firstTry{name, sim.Fault{Function: c.name, Skip: c.skip, Status: status}})
						got.Calls = want.Calls
						require.Equal(t, want, got, "what the process holds after the second try")
					}
				})
			}
		})
	}
}

// greenCalls may fail, and the device still opens.
var greenCalls = []string{"cuDeviceGetDevResource", "cuDevResourceGenerateDesc", "cuGreenCtxCreate", "cuGreenCtxStreamCreate"}

func TestPoolsAreImportedWithoutAGreenContext(t *testing.T) {
	h.NeedSim(t, "fault injection")
	for _, name := range greenCalls {
		for _, status := range []bindings.Result{bindings.ErrNotSupported, bindings.ErrUnknown} {
			t.Run(name+"_"+status.String(), func(t *testing.T) {
				if !h.Isolated(t) {
					return
				}
				stop := sim.Record()
				failed, err := under(sim.Fault{Function: name, Status: status}, func() error { return h.Err(core.OpenDevice(0)) })
				require.True(t, failed)
				require.NoError(t, err)
				require.Equal(t, name == "cuGreenCtxStreamCreate", slices.Contains(stop(), "cuGreenCtxDestroy"), "a context without its stream is destroyed")
				r := newRig(t, lender{})
				b := h.Own(importers["ipc.ImportedPool.Import"](r)())(t)
				r.Check(r.S, b, seed, 0)
				if status != bindings.ErrNotSupported { // which must give no warning
					require.ErrorIs(t, awaitWarning(), status)
				}
			})
		}
	}
}

func TestFailureOfTheGreenStreamsSubstituteLeavesNoStream(t *testing.T) {
	h.NeedSim(t, "fault injection")
	if !h.Isolated(t) {
		return
	}
	defer sim.Inject(sim.Fault{Function: "cuGreenCtxCreate", Status: bindings.ErrNotSupported})()
	stop := sim.Record()
	const earlier = 1 + gpu.CopyStreams
	_, err := under(sim.Fault{Function: "cuStreamCreate", Skip: earlier, Status: bindings.ErrUnknown}, func() error { return h.Err(core.OpenDevice(0)) })
	require.ErrorIs(t, err, bindings.ErrUnknown)
	require.Len(t, slices.DeleteFunc(stop(), func(name string) bool { return name != "cuStreamDestroy" }), earlier)
}
