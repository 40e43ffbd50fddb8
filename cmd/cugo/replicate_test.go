//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/collective"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/store"
)

// twoRanks are a sender and a receiver in this process.
func twoRanks(t testing.TB) (sender, receiver replication) {
	require.NoError(t, sim.Enable(sim.Config{Devices: make([]sim.Device, 2)}))
	devs := make([]*core.Device, 2)
	for i := range devs {
		var err error
		devs[i], err = core.OpenDevice(i)
		require.NoError(t, err)
	}
	comms, err := collective.JoinAll(t.Context(), devs...)
	require.NoError(t, err)
	var both [2]replication
	for i, dev := range devs {
		s, err := dev.NewStream()
		require.NoError(t, err)
		scratch, err := memory.Default(dev)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, comms[i].Abort()); assert.NoError(t, s.Close()) })
		both[i].ranks = ranks{meeting{timeout: patience}, comms[i], s, scratch}
	}
	return both[0], both[1]
}

// hearLayout has the sender share some messages, from which the receiver reads a layout.
func hearLayout(t *testing.T, sender, receiver replication, messages ...[]byte) (layout, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		for _, message := range messages {
			assert.NoError(t, sender.share(ctx, append([]byte{}, message...)))
		}
	}()
	defer func() { <-sent }()
	return receiver.receiveLayout(ctx)
}

func TestBroadcastRefusesAnotherHeader(t *testing.T) {
	sender, receiver := twoRanks(t)
	good := fmt.Sprintf(headerFormat, 2)
	for _, header := range []string{
		fmt.Sprintf(headerFormat, maxLayout+1), fmt.Sprintf(headerFormat, -2), strings.Replace(good, "1", "2", 1), strings.Repeat("\x00", len(good)),
	} {
		_, err := hearLayout(t, sender, receiver, []byte(header))
		require.ErrorContains(t, err, "another program", header)
	}
}

// If the receiver's store takes what rank 0 has said, the batches cover each tensor that is not tied, once and in order.
func FuzzBroadcastLayout(f *testing.F) {
	const a = `{"name":"a","dtype":"F32","shape":[300]}`
	for _, tensors := range []string{
		a + `,{"name":"0","dtype":"U8","shape":[1200],"tied_to":"a"},{"name":"e","dtype":"U8","shape":[0]}`, a + "," + a,
		`{"name":"a","dtype":"F4","shape":[3]}`, `{"dtype":"U8","shape":[-1]}`, `{"dtype":"U8","shape":[1099511627776]}`, "", "]",
	} {
		f.Add([]byte(`{"Name":"m","Size":1200,"Metadata":{"k":"v"},"Tensors":[` + tensors + "]}"))
	}
	f.Add([]byte{})
	folder, err := os.MkdirTemp("", "cugo") // short enough for a socket's path
	require.NoError(f, err)
	defer os.RemoveAll(folder)
	server, err := store.Listen(f.Context(), filepath.Join(folder, "s"), store.ListenOptions{})
	require.NoError(f, err)
	defer server.Close()
	st, err := store.Dial(f.Context(), filepath.Join(folder, "s"))
	require.NoError(f, err)
	sender, receiver := twoRanks(f)
	f.Fuzz(func(t *testing.T, text []byte) {
		l, err := hearLayout(t, sender, receiver, fmt.Appendf(nil, headerFormat, len(text)), text)
		if err != nil {
			require.ErrorContains(t, err, "read the list of tensors")
			return
		}
		w, err := st.Create(receiver.s, "m", l.Tensors, l.Metadata)
		if err != nil {
			return
		}
		defer w.Close()
		covered := map[string]int{}
		for batch := range batches(l.Tensors, batchBytes, batchPieces) {
			size := 0
			for _, p := range batch {
				require.Equal(t, covered[p.tensor], p.offset)
				covered[p.tensor] += p.size
				size += p.size
			}
			require.True(t, size > 0 && size <= batchBytes && len(batch) <= batchPieces)
		}
		for _, told := range l.Tensors {
			made, err := w.Tensor(told.Name)
			require.NoError(t, err)
			if told.TiedTo == "" {
				require.Equal(t, made.Buffer.Size(), covered[told.Name])
			}
		}
	})
}

func TestALongAnswerIsCut(t *testing.T) {
	sender, receiver := twoRanks(t)
	longest := strings.Repeat("x", answerSize)
	heard := make(chan []string, 2)
	for r, answer := range map[*replication]string{&sender: longest + "y", &receiver: longest} {
		go func() {
			answers, err := r.gather(t.Context(), answer)
			assert.NoError(t, err)
			heard <- answers
		}()
	}
	for range 2 {
		require.Equal(t, []string{longest, longest}, <-heard)
	}
}
