package faults

import (
	"debug/elf"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const smallPTX = ".version 8.4\n.target sm_75\n.address_size 64\n.global .align 4 .u32 counter;\n.visible .entry idle(.param .u64 p)\n{\nret;\n}\n"

// muchShared is more dynamic shared memory than a kernel may have without opting in.
const muchShared = 64 * h.KiB

func (r *rig) module() *core.Module { return h.Own(r.Dev.LoadModule([]byte(smallPTX)))(r.t) }

func (r *rig) kernel() *core.Kernel { return h.Must(r.module().Kernel("idle"))(r.t) }

// recording fills b by way of graph memory, on a fork, and calls a Go function.
func (r *rig) recording(b *memory.Buffer) func(*core.Stream) error {
	graphs := r.graphMemory()
	return func(s *core.Stream) (err error) {
		scratch, err := graphs.Alloc(s, size)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, scratch.Close()) }()
		if err := r.fill(s, scratch); err != nil {
			return err
		}
		fork, err := s.Fork()
		if err != nil {
			return err
		}
		return errors.Join(memory.Copy(fork, b, scratch), s.Call(func() {}))
	}
}

func (r *rig) graph(record func(*core.Stream) error) *core.Graph {
	return h.Own(r.Dev.Capture(record))(r.t)
}

// filling is a graph that writes the pattern to b, and allocates nothing.
func (r *rig) filling(b *memory.Buffer) *core.Graph {
	return r.graph(func(s *core.Stream) error { return r.fill(s, b) })
}

func (r *rig) exec(g *core.Graph, opts core.InstantiateOptions) *core.GraphExec {
	return h.Own(g.Instantiate(opts))(r.t)
}

// leaving launches a graph that leaves an allocation open.
func (r *rig) leaving(opts core.InstantiateOptions) (exec *core.GraphExec, b *memory.Buffer) {
	graphs := r.graphMemory()
	g := r.graph(func(s *core.Stream) error {
		b = h.Own(graphs.Alloc(s, size))(r.t)
		return r.fill(s, b)
	})
	exec = r.exec(g, opts)
	require.NoError(r.t, errors.Join(g.Close(), exec.Launch(r.S), r.S.Sync(r.Ctx)))
	r.expect(b)
	return exec, b
}

// kernelScenarios cover modules, kernels and graphs.
var kernelScenarios = scenarios{
	"core.Device.LoadModule": func(r *rig) operation {
		return func() error { return r.made(r.Dev.LoadModule([]byte(smallPTX))) }
	},
	"core.Device.LoadModule relocatable": func(r *rig) operation {
		cubin := h.Must(os.ReadFile("../../sim/internal/image/testdata/nvrtc-12.4.cubin"))(r.t)
		cubin[16] = byte(elf.ET_REL) // the file's type
		return func() error { return r.made(r.Dev.LoadModule(cubin)) }
	},
	"core.Device.LoadBest": func(r *rig) operation {
		return func() error { return r.made(r.Dev.LoadBest(core.Image{Arch: "compute_75", Code: smallPTX})) }
	},
	"core.Module.DeclaredKernel": func(r *rig) operation {
		m := r.module()
		return func() error { return h.Err(m.DeclaredKernel("idle", "idle", core.Param{Size: 8})) }
	},
	"core.Device.LoadModuleFile": func(r *rig) operation {
		path := filepath.Join(r.t.TempDir(), "small.ptx")
		require.NoError(r.t, os.WriteFile(path, []byte(smallPTX), 0o600))
		return func() error { return r.made(r.Dev.LoadModuleFile(path)) }
	},
	"core.Device.Compile": func(r *rig) operation {
		return func() error {
			_, err := r.Dev.Compile("__global__ void idle() {}", core.CompileOptions{})
			if errors.Is(err, core.ErrUnsupported) {
				return nil // NVRTC is missing, and the driver's calls come before it
			}
			return err
		}
	},
	"core.Module.Kernel": func(r *rig) operation {
		m := r.module()
		return func() error { return h.Err(m.Kernel("idle")) }
	},
	"core.Module.Close": func(r *rig) operation {
		r.waits = true
		return r.module().Close
	},
	"core.Module.Close busy": func(r *rig) operation {
		m := r.module()
		k := h.Must(m.Kernel("idle"))(r.t)
		r.hold(r.S)
		require.NoError(r.t, k.Launch(r.S, core.Linear(1), uint64(0)))
		return m.Close
	},
	"memory.Global": func(r *rig) operation {
		m := r.module()
		return func() error { return r.made(memory.Global(m, "counter")) }
	},
	"core.Kernel.Attribute": func(r *rig) operation {
		return func() error { return h.Err(r.K.Empty.Attribute(bindings.FuncAttributeMaxThreadsPerBlock)) }
	},
	"core.Kernel.SetAttribute": func(r *rig) operation {
		k := r.kernel()
		return func() error { return k.SetAttribute(bindings.FuncAttributeMaxDynamicSharedSizeBytes, muchShared) }
	},
	"core.Kernel.Occupancy": func(r *rig) operation {
		k := r.kernel()
		return func() error { return h.Err(k.Occupancy(64, muchShared)) }
	},
	"core.Kernel.FullOccupancy": func(r *rig) operation {
		k := r.kernel()
		return func() error { return h.Err(k.FullOccupancy(muchShared)) }
	},
	"core.Kernel.Launch": func(r *rig) operation {
		b := r.Alloc(r.pool(), size)
		r.expect(b)
		return func() error { return r.fill(r.S, b) }
	},
	"core.Kernel.Launch cooperative with shared memory": func(r *rig) operation {
		k, b, cfg := r.kernel(), r.filled(r.pool()), core.Linear(1)
		cfg.Cooperative, cfg.SharedBytes = true, muchShared
		return func() error { return k.Launch(r.S, cfg, b) }
	},
	"core.Kernel.Launch on a peer": func(r *rig) operation {
		pool, peer := r.pool(), r.Devs[1]
		require.NoError(r.t, pool.SetPeers(peer))
		b, s := r.filled(pool), h.Own(peer.NewStream())(r.t)
		return func() error {
			return r.Kernels(peer).AddWords.Launch(s, kernels.Over(words), b, uint64(words), uint32(0))
		}
	},

	"core.Device.Capture": func(r *rig) operation {
		b := r.Alloc(r.pool(), size)
		record := r.recording(b)
		var g *core.Graph
		r.then(func() { require.NoError(r.t, r.exec(g, core.InstantiateOptions{}).Launch(r.S)) })
		r.expect(b)
		return func() (err error) {
			g, err = r.Dev.Capture(record)
			return r.made(g, err)
		}
	},
	"core.Device.Capture whose function fails": func(r *rig) operation {
		record, own := r.recording(r.filled(r.pool())), errors.New("the function's own error")
		return func() error {
			var inner error
			_, err := r.Dev.Capture(func(s *core.Stream) error { inner = record(s); return errors.Join(inner, own) })
			if inner == nil && errors.Is(err, own) && err.Error() == own.Error() {
				return nil
			}
			return err
		}
	},
	"core.Graph.WriteDOT": func(r *rig) operation {
		g := r.filling(r.filled(r.pool()))
		return func() error { return g.WriteDOT(io.Discard) }
	},
	"core.Graph.Instantiate": func(r *rig) operation {
		g := r.graph(r.recording(r.filled(r.pool())))
		return func() error { return r.made(g.Instantiate(core.InstantiateOptions{})) }
	},
	"core.Graph.Close": func(r *rig) operation {
		b := r.filled(r.pool())
		g := r.graph(r.recording(b))
		require.NoError(r.t, b.Close())
		return g.Close
	},
	"core.GraphExec.Upload": func(r *rig) operation {
		exec := r.exec(r.filling(r.filled(r.pool())), core.InstantiateOptions{})
		return func() error { return exec.Upload(r.S) }
	},
	"core.GraphExec.Launch": func(r *rig) operation {
		b := r.Alloc(r.pool(), size)
		r.expect(b)
		exec := r.exec(r.graph(r.recording(b)), core.InstantiateOptions{})
		return func() error { return exec.Launch(r.S) }
	},
	"core.GraphExec.Launch that frees the last launch's memory": func(r *rig) operation {
		exec, b := r.leaving(core.InstantiateOptions{AutoFree: true})
		r.touch(r.Stream(), b)
		return func() error { return exec.Launch(r.S) }
	},
	"core.GraphExec.Launch after its memory was closed": func(r *rig) operation {
		exec, b := r.leaving(core.InstantiateOptions{})
		r.touch(r.Stream(), b)
		require.NoError(r.t, b.Close())
		return func() error { return exec.Launch(r.S) }
	},
	"core.GraphExec.Update": func(r *rig) operation {
		pool := r.pool()
		first, second := r.filled(pool), r.Alloc(pool, size)
		old := r.filling(first)
		exec, g := r.exec(old, core.InstantiateOptions{}), r.filling(second)
		require.NoError(r.t, errors.Join(old.Close(), first.Close()))
		r.then(func() { require.NoError(r.t, exec.Launch(r.S)) })
		r.expect(second)
		return func() error { return exec.Update(g) }
	},
	"core.GraphExec.Close busy": func(r *rig) operation {
		b := r.filled(r.pool())
		g := r.filling(b)
		exec := r.exec(g, core.InstantiateOptions{})
		r.hold(r.S)
		require.NoError(r.t, errors.Join(exec.Launch(r.S), g.Close(), b.Close()))
		return exec.Close
	},
	"core.GraphExec.Close with memory left": func(r *rig) operation {
		exec, b := r.leaving(core.InstantiateOptions{})
		require.NoError(r.t, errors.Join(b.Close(), exec.Launch(r.S), r.S.Sync(r.Ctx)))
		r.waits = true
		return exec.Close
	},
	"memory.Buffer.Close of a launched graph": func(r *rig) operation {
		_, b := r.leaving(core.InstantiateOptions{})
		r.touch(r.Stream(), b)
		return b.Close
	},
}
