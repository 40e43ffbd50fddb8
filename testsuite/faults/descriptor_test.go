package faults

import (
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func (r *rig) imported(pool *memory.Pool) *ipc.ImportedPool {
	return h.Own(h.Own(ipc.ExportPool(pool))(r.t).Import())(r.t)
}

func (r *rig) importedWithPeer() *ipc.ImportedPool {
	pool := r.imported(r.pool())
	require.NoError(r.t, pool.SetPeers(r.Devs[1]))
	return pool
}

// importers prepare one way to open a filled buffer.
var importers = map[string]func(r *rig) func() (*memory.Buffer, error){
	"ipc.ImportedPool.Import": func(r *rig) func() (*memory.Buffer, error) {
		pool := r.pool()
		d := h.Must(ipc.ExportBuffer(r.filled(pool)))(r.t)
		r.t.Cleanup(r.Sync) // the import goes before its exporter
		imported := r.imported(pool)
		return func() (*memory.Buffer, error) { return imported.Import(d) }
	},
	"ipc.FDDescriptor.Import": func(r *rig) func() (*memory.Buffer, error) {
		d := h.Own(ipc.ExportFD(r.twoChunks(memory.ShareFD)))(r.t)
		return func() (*memory.Buffer, error) { return d.Import(ipc.ImportOptions{Peers: r.Devs[1:]}) }
	},
	"ipc.FabricDescriptor.Import": func(r *rig) func() (*memory.Buffer, error) {
		d := h.Must(ipc.ExportFabric(r.twoChunks(memory.ShareFabric)))(r.t)
		return func() (*memory.Buffer, error) { return d.Import(ipc.ImportOptions{}) }
	},
	"ipc.LegacyDescriptor.Import": func(r *rig) func() (*memory.Buffer, error) { return r.lender.Legacy.Import },
}

func descriptorScenarios() scenarios {
	all := scenarios{
		"ipc.PoolDescriptor.Import": func(r *rig) operation {
			d := h.Own(ipc.ExportPool(r.pool()))(r.t)
			return func() error { return r.made(d.Import()) }
		},
		"ipc.PoolDescriptor.Import pinned": func(r *rig) operation {
			d := h.Own(ipc.ExportPool(r.pinnedPool()))(r.t)
			return func() error { return r.made(d.Import()) }
		},
		"ipc.ImportedPool.Peers": func(r *rig) operation { return get(r.importedWithPeer().Peers) },
		"ipc.ImportedPool.Close": func(r *rig) operation { return r.importedWithPeer().Close },
		"ipc.ImportedPool.SetPeers": func(r *rig) operation {
			pool := r.imported(r.pool())
			return func() error { return pool.SetPeers(r.Devs[1]) }
		},
		"ipc.ExportBuffer": func(r *rig) operation {
			b := r.filled(r.pool())
			return func() error { return h.Err(ipc.ExportBuffer(b)) }
		},
		"ipc.ExportLegacy": func(r *rig) operation {
			b := r.filled(memory.Plain())
			return func() error { return h.Err(ipc.ExportLegacy(b)) }
		},
		"ipc.TransportOf": func(r *rig) operation {
			b := r.filled(memory.Plain())
			return func() error { return h.Err(ipc.TransportOf(b)) }
		},
		"ipc.ExportFD": func(r *rig) operation {
			b := r.twoChunks(memory.ShareFD)
			return func() error { return r.made(ipc.ExportFD(b)) }
		},
		"ipc.ExportFabric": func(r *rig) operation {
			b := r.twoChunks(memory.ShareFabric)
			return func() error { return h.Err(ipc.ExportFabric(b)) }
		},

		"ipc.RecordEvent":            func(r *rig) operation { return func() error { return r.made(ipc.RecordEvent(r.S)) } },
		"ipc.EventDescriptor.Import": func(r *rig) operation { return func() error { return r.made(r.lender.Event.Import()) } },
		"ipc.Event.Finished":         func(r *rig) operation { return get(h.Own(r.lender.Event.Import())(r.t).Finished) },
		"ipc.Event.Close":            func(r *rig) operation { return h.Own(ipc.RecordEvent(r.S))(r.t).Close },
		"ipc.Event.WaitOn": func(r *rig) operation {
			e := h.Own(r.lender.Event.Import())(r.t)
			return func() error { return e.WaitOn(r.S) }
		},
		"ipc.Event.Sync": func(r *rig) operation {
			e := h.Own(r.lender.Event.Import())(r.t)
			return func() error { return e.Sync(r.Ctx) }
		},
		"ipc.Event.Close awaited": func(r *rig) operation {
			e := h.Own(r.lender.Event.Import())(r.t)
			r.hold(r.S)
			require.NoError(r.t, e.WaitOn(r.S))
			return e.Close
		},
	}
	for name, importer := range importers {
		all[name] = func(r *rig) operation {
			open := importer(r)
			return func() error { return r.madeWhole(open()) }
		}
		all["memory.Buffer.Close busy, of "+name] = func(r *rig) operation {
			b := h.Own(importer(r)())(r.t)
			r.touch(r.S, b)
			return b.Close
		}
	}
	return all
}
