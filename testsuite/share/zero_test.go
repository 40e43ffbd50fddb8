package share

import (
	"context"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// harmless are the methods that have nothing to refuse on a nil or zero value.
var harmless = []string{"Close", "Abort", "Release", "Message.Err", "Message.Wait", "Frame.Err", "Frame.Wait"}

// callAll calls every method of v with zero arguments, and returns each error result by its method.
func callAll(t *testing.T, v reflect.Value, ctx context.Context) map[string]error {
	errs := map[string]error{}
	for method, fn := range v.Methods() {
		var args []reflect.Value
		for in := range fn.Type().Ins() {
			if args = append(args, reflect.Zero(in)); in == reflect.TypeFor[context.Context]() && ctx != nil {
				args[len(args)-1] = reflect.ValueOf(ctx)
			}
		}
		if fn.Type().IsVariadic() {
			args = args[:len(args)-1]
		}
		require.NotPanics(t, func() {
			if out := fn.Call(args); len(out) > 0 && out[len(out)-1].Type() == reflect.TypeFor[error]() {
				errs[method.Name], _ = out[len(out)-1].Interface().(error)
			}
		}, "%v.%s", v.Type(), method.Name)
	}
	return errs
}

func TestNilAndZeroObjects(t *testing.T) {
	e := h.New(t)
	for _, zero := range []any{
		new(ipc.Conn), new(ipc.Listener), new(ipc.Message), new(ipc.Event), new(ipc.ImportedPool),
		new(ipc.PoolDescriptor), new(ipc.FDDescriptor), new(ipc.Ring), new(ipc.RingReader), ipc.Frame{},
	} {
		v := reflect.ValueOf(zero)
		name := reflect.Indirect(v).Type().Name()
		for _, v := range []reflect.Value{v, reflect.Zero(v.Type())} {
			callAll(t, v, nil) //nolint:staticcheck // a nil context is the point
			for method, err := range callAll(t, v, e.Ctx) {
				if slices.Contains(harmless, method) || slices.Contains(harmless, name+"."+method) {
					assert.NoError(t, err, "%s.%s", name, method)
				} else {
					assert.ErrorIs(t, err, core.ErrInvalid, "%s.%s", name, method)
				}
			}
		}
	}
	require.Equal(t, -1, new(ipc.PoolDescriptor).FD())
}

func TestZeroPlainData(t *testing.T) {
	e := begin(t)
	refused(t, h.Err(ipc.EventDescriptor{}.Import()), core.ErrNoDevice)
	refused(t, h.Err(ipc.LegacyDescriptor{}.Import()), core.ErrNoDevice)
	require.Zero(t, h.Own(ipc.FabricDescriptor{}.Import(ipc.ImportOptions{}))(t).Size())
	require.Zero(t, h.Own(importOwn(t, e.Pool(shareable)).Import(ipc.BufferDescriptor{}))(t).Size())
	require.Empty(t, ipc.FabricDescriptor{}.Handles())
	require.Zero(t, ipc.FabricDescriptor{}.Layout())
	require.Zero(t, h.Must(ipc.NewFabricDescriptor(nil, ipc.ChunkLayout{}))(t))
	require.Equal(t, strings.Repeat("0", 32), ipc.PoolID{}.String())
	require.Equal(t, "ElementType(0x0)", ipc.ElementType(0).String())

	a, b := loop(t)
	require.NoError(t, a.SetLimits(ipc.Limits{}))
	zeros := []ipc.Descriptor{ipc.BufferDescriptor{}, ipc.EventDescriptor{}, ipc.FabricDescriptor{}, ipc.LegacyDescriptor{}}
	sendBare(t, e, a, zeros...)
	require.Equal(t, zeros, receive(t, e, b).Descriptors)
	sendBare(t, e, a)
	require.Nil(t, receive(t, e, b).Buffer)
}

func TestNilAndZeroArguments(t *testing.T) {
	e := begin(t)
	c, _ := loop(t)
	pool, path := e.Pool(shareable), socketPath(t)
	buffer := e.Alloc(pool, 4)
	event := h.Own(ipc.RecordEvent(e.S))(t)
	mapped := h.Own(ipc.ExportFD(e.Alloc(virtual(t, e, memory.VirtualOptions{}), 1)))(t)
	ring := ipc.RingOptions{Slots: 1, SlotSize: 1}
	var none context.Context
	errs := []error{
		h.Err(ipc.ExportPool(nil)), h.Err(ipc.ExportPool(new(memory.Pool))), h.Err(ipc.NewConn(nil)), h.Err(ipc.FileConn(nil)),
		h.Err(ipc.NewConn(new(net.UnixConn))), h.Err(ipc.Dial(none, path)), h.Err(listen(t, path).Accept(none)), event.Sync(none),
		h.Err(ipc.NewRing(e.S, nil, ring)), h.Err(ipc.NewRing(e.S, pool, ipc.RingOptions{})), h.Err(ipc.JoinRing(e.Ctx, nil, e.S)),
		h.Err(ipc.JoinRing(none, c, e.S)), h.Own(ipc.NewRing(e.S, pool, ring))(t).AddReader(e.Ctx, nil),
		h.Err(mapped.Import(ipc.ImportOptions{Device: new(core.Device)})), h.Err(mapped.Import(ipc.ImportOptions{Peers: []*core.Device{nil}})),
		importOwn(t, pool).SetPeers(nil),
	}
	for _, b := range []*memory.Buffer{nil, new(memory.Buffer)} {
		errs = append(errs, h.Err(ipc.ExportBuffer(b)), h.Err(ipc.ExportFD(b)), h.Err(ipc.ExportFabric(b)), h.Err(ipc.ExportLegacy(b)),
			h.Err(ipc.TransportOf(b)), c.Send(e.Ctx, e.S, b, nil), c.WaitReturned(e.Ctx, b))
	}
	for _, s := range []*core.Stream{nil, new(core.Stream)} {
		errs = append(errs, h.Err(ipc.RecordEvent(s)), event.WaitOn(s), c.Send(e.Ctx, s, buffer, nil),
			h.Err(ipc.NewRing(s, pool, ring)), h.Err(ipc.JoinRing(e.Ctx, c, s)))
	}
	for _, event := range []*ipc.Event{nil, new(ipc.Event)} {
		errs = append(errs, c.SendMessage(e.Ctx, nil, ipc.Outgoing{Events: []*ipc.Event{event}}))
	}
	for _, d := range []ipc.Descriptor{
		nil, (*ipc.PoolDescriptor)(nil), new(ipc.PoolDescriptor), (*ipc.FDDescriptor)(nil), new(ipc.FDDescriptor),
		(*ipc.BufferDescriptor)(nil), (*ipc.EventDescriptor)(nil), (*ipc.FabricDescriptor)(nil), (*ipc.LegacyDescriptor)(nil),
	} {
		errs = append(errs, c.SendMessage(e.Ctx, nil, ipc.Outgoing{Descriptors: []ipc.Descriptor{mapped, d}}))
	}
	for i, err := range errs {
		assert.ErrorIs(t, err, core.ErrInvalid, "call %d", i)
	}
	require.NoError(t, c.Err())
}
