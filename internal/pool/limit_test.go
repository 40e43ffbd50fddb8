package pool

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/errs"
)

func TestLimitCountsBlocks(t *testing.T) {
	const most = 5248 << 20
	require.NoError(t, checkShareable(0, most))
	require.NoError(t, checkShareable(7*blockSize+512, most-512))
	require.ErrorIs(t, checkShareable(0, most+1), errs.ErrInvalid)
	require.ErrorIs(t, checkShareable(7*blockSize+512, most), errs.ErrInvalid)
}
