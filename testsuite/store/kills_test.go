package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/store"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var serverRole = h.NewRole("server", func(t *testing.T, parent *h.Parent) {
	var path string
	parent.Recv(&path)
	server := h.Must(store.Listen(t.Context(), path, store.ListenOptions{}))(t)
	parent.Send("ready")
	<-server.Done()
})

// join sets a client up. The server may be away just then.
func join(t *testing.T, parent *h.Parent) (*h.Env, *store.Client) {
	e := h.New(t)
	e.Ctx = context.Background()
	var path string
	parent.Recv(&path)
	st := h.Must(store.Dial(e.Ctx, path))(t)
	parent.Send("ready")
	return e, st
}

// writerRole commits version after version, and now and then removes the entry.
var writerRole = h.NewRole("writer", func(t *testing.T, parent *h.Parent) {
	e, st := join(t, parent)
	for n := 1; ; n++ {
		entry := h.Must(write(t, e, st, "m", rand.Uint32N(1000)).Commit(e.Ctx))(t)
		time.Sleep(rand.N(20 * time.Millisecond))
		if require.NoError(t, entry.Close()); n%7 == 0 {
			require.NoError(t, st.Remove(e.Ctx, "m"))
		}
	}
})

// readerRole checks every byte of each version that it gets, and that none is older than the last.
var readerRole = h.NewRole("reader", func(t *testing.T, parent *h.Parent) {
	e, st := join(t, parent)
	for last := 0; ; {
		entry := h.Must(st.OpenOrCreate(e.Ctx, "m", e.Dev, func(ctx context.Context) (*store.Entry, error) {
			return write(t, e, st, "m", 0).Commit(ctx)
		}))(t)
		for err := error(nil); !errors.Is(err, store.ErrNotFound); err = cmp.Or(entry.Wake(e.Ctx), entry.Update(e.Ctx)) {
			require.NoError(t, err)
			require.GreaterOrEqual(t, entry.Info().Version, last)
			last = entry.Info().Version
			verify(t, e, entry)
			h.Must(entry.WaitNewer(e.Ctx))(t)
			if verify(t, e, entry); rand.N(3) == 0 {
				require.NoError(t, entry.Sleep(e.Ctx))
			}
		}
		require.NoError(t, entry.Close())
	}
})

func TestKillsGiveNoWrongByteNoHangAndNoLeak(t *testing.T) {
	e, path := h.New(t), socketPath(t)
	seed := h.Must(strconv.ParseUint(cmp.Or(os.Getenv("CUGO_TEST_SEED"), "1"), 10, 64))(t)
	random, kills := rand.New(rand.NewPCG(seed, 0)), h.Must(strconv.Atoi(cmp.Or(os.Getenv("CUGO_TEST_KILLS"), "200")))(t)
	e.Ctx = context.Background()
	roles := []h.Role{serverRole, writerRole, readerRole, readerRole}
	children := make([]*h.Child, len(roles))
	start := func(i int) {
		children[i] = roles[i].Start(t)
		children[i].Send(path)
		children[i].Expect("ready")
	}
	serverFDs := func() int { return len(h.Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", children[0].PID())))(t)) }
	start(0)
	e.Rebase()
	atFirst := serverFDs()
	for i := 1; i < len(roles); i++ {
		start(i)
	}
	st, highest := h.Must(store.Dial(e.Ctx, path))(t), 0
	// getsOn waits for a version after all that were seen, and for every client to have one version open.
	getsOn := func(readers int) {
		t.Helper()
		from := highest
		h.Eventually(t, "the clients get on", func() bool {
			ctx, cancel := context.WithTimeout(e.Ctx, h.Timeout)
			defer cancel()
			for _, entry := range h.Must(st.List(ctx))(t) {
				require.GreaterOrEqual(t, entry.Version, highest, "an old version has returned")
				highest = entry.Version
				return entry.Version > from && entry.Readers >= readers
			}
			return false
		})
	}
	for kill := range kills {
		time.Sleep(time.Duration(random.Int64N(int64(30 * time.Millisecond))))
		i := random.IntN(len(roles))
		require.False(t, children[i].Exited(), children[i].Output())
		children[i].Kill()
		if start(i); kill%10 == 9 {
			getsOn(3)
		}
	}
	getsOn(3)
	for _, child := range children[1:] {
		child.Kill()
	}
	if err := st.Remove(e.Ctx, "m"); !errors.Is(err, store.ErrNotFound) {
		require.NoError(t, err)
	}
	t.Logf("seed %d: %d kills, %d versions", seed, kills, highest)
	e.CheckBaseline() // while the server lives
	h.Eventually(t, "the server has closed its files", func() bool { return serverFDs() <= atFirst })
	children[0].Kill()
}

var creatorRole = h.NewRole("creator", func(t *testing.T, parent *h.Parent) {
	e, st := join(t, parent)
	_, err := st.OpenOrCreate(e.Ctx, "m", e.Dev, func(context.Context) (*store.Entry, error) {
		write(t, e, st, "m", 1)
		parent.Send("creating")
		select {}
	})
	t.Error(err)
})

func TestAnotherWorkerTakesOverFromAKilledCreator(t *testing.T) {
	r := begin(t)
	creator := creatorRole.Start(t)
	creator.Send(r.path)
	creator.Expect("ready")
	creator.Expect("creating")
	create := func(ctx context.Context) (*store.Entry, error) { return write(t, r.Env, r.st, "m", 2).Commit(ctx) }
	r.serve(store.ListenOptions{Replace: true})
	waiting, cancel := context.WithTimeout(r.Ctx, 2*time.Second) // longer than a new server holds claims back
	defer cancel()
	require.True(t, timedOut(h.Err(r.st.OpenOrCreate(waiting, "m", r.Dev, create))))
	creator.Kill()
	require.EqualValues(t, 2, verify(t, r.Env, h.Own(r.st.OpenOrCreate(r.Ctx, "m", r.Dev, create))(t)))
}
