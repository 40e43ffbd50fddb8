package core_test

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// subjects returns an open object of each public type that has methods.
func subjects(t *testing.T, e *h.Env) []any {
	w := newWorld(t, e)
	require.NoError(t, w.event.Record(w.stream))
	e.Sync()
	return []any{
		e.Dev, w.stream, w.event, w.k.Empty, w.k.Module, w.pool, w.cache, w.buffer, w.graph, w.exec,
		newVirtual(t, e, memory.VirtualOptions{}), h.Must(memory.NewGraphMemory(e.Dev))(t),
		newArena(t, e, memory.ArenaOptions{}), newReservation(t, e, 1),
	}
}

// functions are those of package memory that take an object.
var functions = []any{
	memory.Copy, memory.Fill[uint8], memory.Upload[byte], memory.Download[byte], memory.Slice[byte], memory.Make[byte],
	memory.Default, memory.CurrentPool, memory.NewPool, memory.NewPinnedPool, memory.NewManagedPool, memory.NewVirtual,
	memory.NewArena, memory.NewGraphMemory, memory.Wrap, memory.Global, memory.Prefetch, memory.Discard, memory.PlacementOf,
	memory.SetReadMostly, memory.SetPreferred, memory.SetAccessedBy,
}

// eachCall calls every method and function once for each object that it takes, the receiver
// included, with that object replaced by a bad one of its type. The other arguments are good.
func eachCall(t *testing.T, e *h.Env, bad map[reflect.Type]reflect.Value, check func(name string, err error)) {
	good := append(subjects(t, e), e.Ctx, e.Alloc(memory.Managed(), h.KiB), memory.OnHost(), one, "counter", 1,
		io.Discard, make([]byte, h.KiB), func() {}, func() error { return nil }, func(*core.Stream) error { return nil })
	calls := map[string]reflect.Value{}
	for _, f := range functions {
		calls[runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name()+fmt.Sprintf(" %T", f)] = reflect.ValueOf(f)
	}
	for _, subject := range good[:12] {
		for method := range reflect.TypeOf(subject).Methods() {
			calls[fmt.Sprintf("%T.%s", subject, method.Name)] = method.Func
		}
	}
	for name, f := range calls {
		var args []reflect.Value
		for i := range f.Type().NumIn() {
			arg := reflect.Zero(f.Type().In(i))
			for _, v := range good { // the last that fits
				if reflect.TypeOf(v).AssignableTo(f.Type().In(i)) {
					arg = reflect.ValueOf(v)
				}
			}
			args = append(args, arg)
		}
		if f.Type().IsVariadic() {
			args = args[:len(args)-1]
		}
		for i := range args {
			if replacement, ok := bad[f.Type().In(i)]; ok {
				out := f.Call(slices.Replace(slices.Clone(args), i, i+1, replacement))
				if last := out[len(out)-1]; last.Type() == reflect.TypeFor[error]() {
					err, _ := last.Interface().(error)
					check(fmt.Sprintf("%s with a bad %v", name, replacement.Type()), err)
				}
			}
		}
	}
}

func TestNilAndZeroObjectsAreRefused(t *testing.T) {
	e := h.New(t)
	nils, zeros := map[reflect.Type]reflect.Value{}, map[reflect.Type]reflect.Value{}
	for _, subject := range subjects(t, e) {
		kind := reflect.TypeOf(subject)
		nils[kind], zeros[kind] = reflect.Zero(kind), reflect.New(kind.Elem())
	}
	for _, kind := range []reflect.Type{
		reflect.TypeFor[context.Context](), reflect.TypeFor[io.Writer](), reflect.TypeFor[memory.Resource](),
		reflect.TypeFor[func()](), reflect.TypeFor[func(*core.Stream) error](),
	} {
		nils[kind] = reflect.Zero(kind)
	}
	checked := 0
	for _, bad := range []map[reflect.Type]reflect.Value{nils, zeros} {
		eachCall(t, e, bad, func(name string, err error) {
			if checked++; strings.Contains(name, ".Close ") {
				assert.NoError(t, err, name)
			} else if assert.ErrorIs(t, err, core.ErrInvalid, name) {
				assert.ErrorContains(t, err, "is nil", name)
			}
		})
	}
	assert.Greater(t, checked, 200)
	refused(t, e.Dev.Do(nil), core.ErrInvalid)
	refused(t, h.Err(memory.NewCache(nil, 1)), core.ErrInvalid)
	refused(t, memory.Copy2D(e.S, memory.Rows{}, memory.Rows{}, 1, 1), core.ErrInvalid)
	refused(t, newPool(e).SetPeers(nil), core.ErrInvalid)
	refused(t, memory.SetPreferred(e.Alloc(memory.Managed(), 8), memory.OnDevice(nil)), core.ErrInvalid)
}

func TestClosedObjectsAreRefused(t *testing.T) {
	e := h.New(t)
	closed := map[reflect.Type]reflect.Value{}
	for _, subject := range subjects(t, e) {
		closer, ok := subject.(io.Closer)
		if ok {
			require.NoError(t, closer.Close())
		}
		if _, kernel := subject.(*core.Kernel); ok || kernel {
			closed[reflect.TypeOf(subject)] = reflect.ValueOf(subject)
		}
	}
	e.Sync()
	checked := 0
	eachCall(t, e, closed, func(name string, err error) {
		if checked++; strings.Contains(name, ".Close ") || strings.Contains(name, "Cache.Trim ") {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorIs(t, err, core.ErrClosed, name)
		}
	})
	assert.Greater(t, checked, 70)
	for kind, object := range closed {
		for _, name := range []string{"Handle", "Ptr"} {
			if method := object.MethodByName(name); method.IsValid() {
				assert.True(t, method.Call(nil)[0].IsZero(), "%v.%s", kind, name)
			}
		}
	}
}
