package driver

import (
	"encoding/binary"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/space"
)

// Geometry is the shape of a launch.
type Geometry struct {
	Grid, Block, Cluster         [3]int
	Shared                       int
	cooperative, explicitCluster bool
}

func dimensions(x, y, z uint32) [3]int { return [3]int{int(x), int(y), int(z)} }

func volume(d [3]int) int { return d[0] * d[1] * d[2] }

const portableCluster, maxCluster = 8, 16

func (f *function) check(g *Geometry) {
	grid, block := [3]int{maxGridWidth, maxGridHeight, maxGridHeight}, [3]int{maxBlockThreads, maxBlockThreads, maxBlockDepth}
	for i := range 3 {
		valid(g.Grid[i] > 0 && g.Grid[i] <= grid[i] && g.Block[i] > 0 && g.Block[i] <= block[i])
	}
	valid(volume(g.Block) <= f.maxThreads() && (f.Block == [3]int{} || f.Block == g.Block) && g.Shared <= f.maxDynamic)
	if g.explicitCluster = volume(f.Cluster) != 0 || g.Cluster != [3]int{}; volume(f.Cluster) != 0 {
		need(g.Cluster == [3]int{} || g.Cluster == f.Cluster, cu.ErrInvalidClusterSize)
		g.Cluster = f.Cluster
	} else if g.Cluster == [3]int{} {
		g.Cluster = [3]int{1, 1, 1}
	}
	limit := portableCluster
	if !f.device().hasClusters() {
		limit = 1
	} else if f.hints[cu.FuncAttributeNonPortableClusterSizeAllowed] != 0 {
		limit = maxCluster
	}
	for i, n := range g.Cluster {
		need(n > 0 && n <= limit && g.Grid[i]%n == 0, cu.ErrInvalidClusterSize)
	}
	need(volume(g.Cluster) <= limit, cu.ErrInvalidClusterSize)
	need(!g.cooperative || volume(g.Grid) <= multiprocessors*f.resident(volume(g.Block), uint64(g.Shared)), cu.ErrCooperativeLaunchTooLarge)
}

// resident returns how many blocks fit one multiprocessor.
func (f *function) resident(threads int, shared uint64) int {
	if threads > f.maxThreads() || shared > uint64(f.maxDynamic) {
		return 0
	}
	sm := f.device().limits
	blocks := min(sm.blocks, sm.threads/int(roundUp(uint64(threads), warpSize)))
	if each := int(roundUp(uint64(f.Shared+sm.reserved)+shared, uint64(sm.sharedUnit))); each > 0 {
		blocks = min(blocks, (sm.shared+sm.reserved)/each)
	}
	return blocks
}

func wordAt(addr uintptr, i int) uint64 {
	return binary.LittleEndian.Uint64(space.Bytes(uint64(addr)+8*uint64(i), 8))
}

// The keys of a launch's extra options.
const (
	extraEnd = iota
	extraBuffer
	extraBufferSize
)

// pack copies a launch's arguments, from either of the two forms.
func (f *function) pack(params, extra uintptr) []byte {
	args := make([]byte, f.ParamBytes())
	valid(params == 0 || extra == 0)
	if extra == 0 {
		for i, p := range f.Params {
			valid(params != 0 && wordAt(params, i) != 0)
			copy(args[p.Offset:], space.Bytes(wordAt(params, i), uint64(p.Size)))
		}
		return args
	}
	var buffer, size uint64
	for i := 0; wordAt(extra, i) != extraEnd; i += 2 {
		if value := wordAt(extra, i+1); wordAt(extra, i) == extraBuffer {
			buffer = value
		} else {
			valid(wordAt(extra, i) == extraBufferSize && value != 0)
			size = wordAt(uintptr(value), 0)
		}
	}
	need(size <= uint64(len(args)), cu.ErrLaunchOutOfResources)
	if len(args) > 0 {
		valid(buffer != 0 && size > 0)
		copy(args, space.Bytes(buffer, size))
	}
	return args
}

func (c call) launch(h cu.Function, g Geometry, on cu.Stream, params, extra uintptr) {
	s, f := c.target(on, work), c.function(h)
	need(f.module.ctx == s.ctx, cu.ErrInvalidHandle)
	f.check(&g)
	args, body := f.pack(params, extra), c.goFunction(f)
	if body == nil && !f.Empty {
		c.compileKernel(f)
		body = (*Run).executePTX
	}
	c.enqueue(s, cu.GraphNodeTypeKernel, f.Name, func(s *stream) op {
		if f.module.unloaded {
			c.report(StaleHandle, "a graph launched kernel %q after its module was unloaded", f.title)
			refuse(cu.ErrInvalidHandle)
		}
		if body == nil {
			return op{run: func() {}}
		}
		r := c.newRun(s, f, g, args)
		return op{run: func() { r.execute(body) }}
	})
}

func (c call) launchKernel(h cu.Function, gx, gy, gz, bx, by, bz, shared uint32, on cu.Stream, params, extra uintptr) {
	c.launch(h, Geometry{Grid: dimensions(gx, gy, gz), Block: dimensions(bx, by, bz), Shared: int(shared)}, on, params, extra)
}

func (c call) launchCooperativeKernel(h cu.Function, gx, gy, gz, bx, by, bz, shared uint32, on cu.Stream, params uintptr) {
	g := Geometry{Grid: dimensions(gx, gy, gz), Block: dimensions(bx, by, bz), Shared: int(shared), cooperative: true}
	c.launch(h, g, on, params, 0)
}

func geometryOf(config *cu.LaunchConfig) Geometry {
	g := Geometry{
		Grid:   dimensions(given(config).GridDimX, config.GridDimY, config.GridDimZ),
		Block:  dimensions(config.BlockDimX, config.BlockDimY, config.BlockDimZ),
		Shared: int(config.SharedMemBytes),
	}
	valid(config.Attrs != 0 || config.NumAttrs == 0)
	for _, a := range unsafe.Slice((*cu.LaunchAttribute)(space.Pointer(uint64(config.Attrs))), config.NumAttrs) {
		switch a.ID {
		case cu.LaunchAttributeClusterDimension:
			d := a.Value.ClusterDim()
			g.Cluster = dimensions(d.X, d.Y, d.Z)
		case cu.LaunchAttributeCooperative:
			g.cooperative = *a.Value.Cooperative() != 0
		case cu.LaunchAttributeIgnore, cu.LaunchAttributePriority, cu.LaunchAttributeClusterSchedulingPolicyPreference,
			cu.LaunchAttributeProgrammaticStreamSerialization:
			// These only affect scheduling, and running in stream order satisfies them.
		default:
			refuse(cu.ErrNotSupported)
		}
	}
	return g
}

func (c call) launchKernelEx(config *cu.LaunchConfig, h cu.Function, params, extra uintptr) {
	g := geometryOf(config)
	c.launch(h, g, config.HStream, params, extra)
}

func (c call) occupancyBlocks(out *int32, h cu.Function, threads int32, shared uint64) {
	f := c.function(h)
	valid(threads > 0)
	*given(out) = int32(f.resident(int(threads), shared))
}

func (c call) occupancyBlocksWithFlags(out *int32, h cu.Function, threads int32, shared uint64, flags uint32) {
	valid(flags <= 1)
	c.occupancyBlocks(out, h, threads, shared)
}

func (c call) occupancyBlockSize(grid, block *int32, h cu.Function, sharedFor cu.OccupancyB2DSize, shared uint64, limit int32) {
	f := c.function(h)
	need(sharedFor == 0, cu.ErrNotSupported)
	given(grid)
	given(block)
	valid(limit >= 0)
	most, best := f.maxThreads(), 0
	if limit > 0 {
		most = min(most, int(limit))
	}
	*grid, *block = 0, 0
	for threads := most; threads > 0; threads = (threads - 1) / warpSize * warpSize {
		if n := f.resident(threads, shared); n*threads > best {
			best, *grid, *block = n*threads, int32(n*multiprocessors), int32(threads)
		}
	}
}

func (c call) occupancyClusters(out *int32, h cu.Function, config *cu.LaunchConfig) {
	f, g := c.function(h), geometryOf(config)
	f.check(&g)
	*given(out) = int32(multiprocessors * f.resident(volume(g.Block), uint64(g.Shared)) / volume(g.Cluster))
}
