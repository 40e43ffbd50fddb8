package ipc_test

import (
	"encoding"
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
)

func roundTrip[T any, P interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
	json.Unmarshaler
}](t *testing.T, want T) {
	var fromBytes, fromJSON T
	data, text := must(P(&want).MarshalBinary()), must(json.Marshal(want))
	require.NoError(t, errors.Join(P(&fromBytes).UnmarshalBinary(data), json.Unmarshal(text, &fromJSON)))
	require.Equal(t, []T{want, want}, []T{fromBytes, fromJSON})

	require.ErrorIs(t, P(&fromBytes).UnmarshalBinary(data[:len(data)-1]), core.ErrInvalid)
	require.ErrorIs(t, P(&fromJSON).UnmarshalJSON([]byte(`{"version":1}`)), core.ErrInvalid)
	require.Equal(t, []T{want, want}, []T{fromBytes, fromJSON}, "a refusal changed the descriptor")
	require.ErrorIs(t, P(nil).UnmarshalBinary(data), core.ErrInvalid)
	require.ErrorIs(t, P(nil).UnmarshalJSON(text), core.ErrInvalid)
}

func TestPlainDescriptorsAreMarshalled(t *testing.T) {
	device, handle := core.UUID{1, 15: 2}, [64]byte{3, 63: 4}
	roundTrip(t, ipc.BufferDescriptor{Pool: ipc.PoolID{5, 15: 6}, Data: handle, Offset: 7, Size: 8})
	roundTrip(t, ipc.EventDescriptor{Device: device, Handle: handle})
	roundTrip(t, ipc.LegacyDescriptor{Device: device, Handle: handle, Offset: 7, Size: 8})
	roundTrip(t, must(ipc.NewFabricDescriptor([][64]byte{handle, {9}}, ipc.ChunkLayout{Device: device, Sizes: []int{10, 11}, Offset: 7, Size: 8})))
	roundTrip(t, ipc.BufferDescriptor{})
	roundTrip(t, ipc.EventDescriptor{})
	roundTrip(t, ipc.LegacyDescriptor{})
	roundTrip(t, ipc.FabricDescriptor{})

	_, err := ipc.LegacyDescriptor{Size: -1}.MarshalBinary()
	require.ErrorIs(t, err, core.ErrInvalid)
	_, err = json.Marshal(ipc.BufferDescriptor{Offset: -1})
	require.ErrorIs(t, err, core.ErrInvalid)
}

func TestTensorOf(t *testing.T) {
	type level uint16
	for name, tensor := range map[string]ipc.Tensor{
		"bool": ipc.TensorOf[bool](), "int8": ipc.TensorOf[int8](), "int64": ipc.TensorOf[int64](), "uint8": ipc.TensorOf[uint8](),
		"uint16": ipc.TensorOf[level](), "uint64": ipc.TensorOf[uint64](), "float32": ipc.TensorOf[float32](), "float64": ipc.TensorOf[float64](),
		"complex64": ipc.TensorOf[complex64](), "complex128": ipc.TensorOf[complex128](), "bfloat16": {Type: ipc.BFloat16},
	} {
		require.Equal(t, name, tensor.Type.String())
	}
}
