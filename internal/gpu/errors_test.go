package gpu

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

func TestStatusGetsItsKind(t *testing.T) {
	for status, kind := range map[error]error{
		bindings.ErrOutOfMemory: errs.ErrOutOfMemory, bindings.ErrNotSupported: errors.ErrUnsupported, bindings.ErrNoDevice: errs.ErrNoDevice,
		bindings.ErrStreamCaptureUnsupported: errs.ErrCapturing, bindings.ErrIllegalAddress: errs.ErrContextLost,
		&bindings.MissingFunctionError{Symbol: "cuNew", Since: 13000}: errs.ErrUnsupported,
	} {
		d := new(Device)
		err := d.Wrap("try", status)
		assert.ErrorIs(t, err, kind)
		assert.ErrorIs(t, err, status)
		assert.ErrorContains(t, err, "cugo: try: ")
		assert.Equal(t, errors.Is(kind, errs.ErrContextLost), d.Lost() != nil)
	}
}

func TestCleanupRetriesOnceAndKeepsTheFirstStatus(t *testing.T) {
	cleanup := func(statuses ...error) error {
		err := new(Device).Cleanup("free", func() (err error) { err, statuses = statuses[0], statuses[1:]; return err })
		assert.Empty(t, statuses)
		return err
	}
	assert.NoError(t, cleanup(nil))
	assert.NoError(t, cleanup(bindings.ErrDeinitialized))
	assert.NoError(t, cleanup(bindings.ErrLaunchFailed))
	err := cleanup(bindings.ErrUnknown, nil)
	require.ErrorIs(t, err, bindings.ErrUnknown)
	assert.NotContains(t, err.Error(), "leaked")
	err = cleanup(bindings.ErrUnknown, bindings.ErrInvalidValue)
	assert.ErrorIs(t, err, bindings.ErrUnknown)
	assert.ErrorContains(t, err, "leaked")
}
