//go:build linux && cgo

package gpu

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim"
)

func TestAnAdoptedEventIsGivenBackAfterItsLastQuery(t *testing.T) {
	require.NoError(t, sim.Enable(sim.Config{}))
	d, err := Open(0)
	require.NoError(t, err)
	handle, err := d.relaxed.EventCreate(0)
	require.NoError(t, err)
	defer sim.Inject(sim.Fault{Function: "cuEventQuery", Times: -1, Status: bindings.ErrNotReady})()
	open := sim.Live().Events
	openAtTheEnd := make(chan int, 1)
	e := d.AdoptEvent(handle, func() { openAtTheEnd <- sim.Live().Events })

	d.poller.passing.Lock() // as while the poller is inside a query
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, e.Sync(ctx), context.DeadlineExceeded)
	assert.NoError(t, e.Close())
	assert.Empty(t, openAtTheEnd, "the event was given back too early")
	d.poller.passing.Unlock()
	require.Equal(t, open-1, <-openAtTheEnd)
}
