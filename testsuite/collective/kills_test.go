package collective

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/collective"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// round is one communicator, from its join until its victim is killed.
type round struct {
	ID           collective.ID
	Rank, Victim int
	Shrink       bool
}

// holdings are what a survivor has after a round.
type holdings struct{ Files, Goroutines, Free int }

func TestKills(t *testing.T) {
	kills := h.Must(strconv.Atoi(cmp.Or(os.Getenv("CUGO_TEST_KILLS"), "20")))(t)
	if !h.OnGPU() {
		kills /= 2 // for each transport
	}
	eachTransport(t, func(t *testing.T, over transport) {
		inParallel(t)
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		survivors := []*h.Child{survivor.start(t, over, 0), survivor.start(t, over, 1)}
		var (
			victims []*h.Child // started ahead, since a process takes long to open a GPU
			history [][2]holdings
			slowest time.Duration
		)
		for i := range kills {
			for len(victims) < min(i+2, kills) {
				victims = append(victims, survivor.start(t, over, 2))
			}
			next := round{ID: h.Must(collective.NewID(ctx, size))(t), Victim: i % size, Shrink: i%10 == 0}
			ranks := []*h.Child{victims[i], survivors[0], survivors[1]}
			for j, child := range ranks {
				next.Rank = (next.Victim + j) % size
				child.Send(next)
			}
			for _, child := range ranks {
				child.Expect("running")
			}
			time.Sleep(rand.N(5 * time.Millisecond))
			killed := time.Now()
			victims[i].Kill()
			var held [2]holdings
			for j, child := range survivors {
				var drained time.Time
				child.Recv(&drained)
				child.Recv(&held[j])
				slowest = max(slowest, drained.Sub(killed))
			}
			history = append(history, held)
		}
		t.Logf("%d kills; the slowest survivor had its error and an idle stream after %v; they held %v", kills, slowest, history)
		for _, child := range survivors {
			child.Send(nil)
		}
		relay(survivors)
		if !h.OnGPU() {
			return // each survivor has checked its baseline exactly
		}
		assert.Less(t, slowest, 2*time.Second)
		// Some counts are taken while others start or end, so the best of three rounds is compared.
		least := func(rounds [][2]holdings, j int) holdings {
			best := rounds[0][j]
			for _, held := range rounds {
				best = holdings{min(best.Files, held[j].Files), min(best.Goroutines, held[j].Goroutines), max(best.Free, held[j].Free)}
			}
			return best
		}
		if kills < 8 {
			return
		}
		for j := range survivors { // the last round has no victim waiting
			early, late := least(history[1:4], j), least(history[kills-4:kills-1], j)
			assert.LessOrEqual(t, late.Files, early.Files, "open files")
			assert.LessOrEqual(t, late.Goroutines, early.Goroutines, "goroutines")
			assert.Less(t, early.Free-late.Free, 160*h.MiB, "free memory")
		}
	})
}

var survivor = newScenario("survivor", func(r *rank) {
	n := 1001
	if h.OnGPU() {
		n = 1 << 18
	}
	src, dst, got := upload(r, ramp(n, 0)), upload(r, ramp(n, 0)), make([]uint32, n)
	for {
		var next *round
		if r.parent.Recv(&next); next == nil {
			return
		}
		var cancel context.CancelFunc
		r.Ctx, cancel = context.WithTimeout(context.Background(), patience)
		r.t.Cleanup(cancel)
		comm := h.Own(collective.Join(r.Ctx, r.Dev, next.ID, next.Rank))(r.t)
		var err error
		for step := uint32(1); err == nil; step++ {
			r.ok(memory.Upload(r.Ctx, r.S, src, ramp(n, step*own(next.Rank))))
			for i := 0; i < 3 && err == nil; i++ {
				err = comm.AllReduce(r.Ctx, r.S, dst, src, ipc.Uint32, collective.Sum)
			}
			if err != nil {
				break
			}
			if err = memory.Download(r.Ctx, r.S, got, dst); err == nil {
				require.True(r.t, slices.Equal(ramp(n, step*everyone(comm)), got), "a wrong result passed as good")
			}
			if step == 1 {
				r.parent.Send("running")
			}
		}
		requireEndedBy(r.t, err, ipc.ErrPeerLost, next.Victim)
		if err := r.S.Sync(r.Ctx); err != nil { // earlier work was cut short too
			requireEndedBy(r.t, err, ipc.ErrPeerLost, next.Victim)
		}
		r.parent.Send(time.Now())
		if next.Shrink {
			r.goOn(comm, slices.Delete([]int{0, 1, 2}, next.Victim, next.Victim+1)...)
		}
		requireEndedBy(r.t, comm.Shutdown(r.Ctx), ipc.ErrPeerLost, next.Victim)
		r.parent.Send(holdings{len(h.FDs(r.t)), runtime.NumGoroutine(), r.FreeMemory()})
	}
})
