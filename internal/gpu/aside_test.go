package gpu

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/errs"
)

func TestAsideLeavesSlowCallsAndUndoesThemAfterwards(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	resume, undone := make(chan struct{}), make(chan bool)
	made := false
	finished, err := Aside(ctx, func() error { <-resume; made = true; return nil }, func() { undone <- made })
	require.False(t, finished)
	require.ErrorIs(t, err, context.Canceled)
	d := new(Device)
	require.Equal(t, ctx, d.UnlessPrompt(ctx), "beside a call that is under way")
	close(resume)
	require.True(t, <-undone)
	require.Equal(t, ctx, d.UnlessPrompt(ctx), "after a slow call")

	finished, err = Aside(t.Context(), func() error { return errs.ErrInvalid }, func() { t.Error("calls that finished were undone") })
	require.True(t, finished)
	require.ErrorIs(t, err, errs.ErrInvalid)
}
