package collective

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/roster"
)

// JoinEnv is [JoinAt] with the variables that torchrun sets: RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
// If dev is nil, it opens the device that LOCAL_RANK names, or else device 0.
//
// torchrun itself listens at that port, and says so in TORCHELASTIC_USE_AGENT_STORE. The ranks then pass an
// [ID] through its store.
func JoinEnv(ctx context.Context, dev *core.Device) (*Comm, error) {
	if ctx == nil {
		return nil, errs.Missing("context")
	}
	size, noSize := numberIn("WORLD_SIZE", 1, MaxRanks)
	if noSize != nil {
		size = MaxRanks
	}
	rank, noRank := numberIn("RANK", 0, size-1)
	host, noHost := variable("MASTER_ADDR")
	port, noPort := numberIn("MASTER_PORT", 1, 65535)
	err := errors.Join(noRank, noSize, noHost, noPort)
	if err == nil && dev == nil {
		dev, err = localDevice()
	}
	if err != nil {
		return nil, err
	}
	address := net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port))
	if os.Getenv("TORCHELASTIC_USE_AGENT_STORE") != "True" {
		return JoinAt(ctx, dev, address, rank, size)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	id, err := idByTorchStore(ctx, address, rank, size)
	if err != nil {
		return nil, err
	}
	return Join(ctx, dev, id, rank)
}

func variable(name string) (string, error) {
	value := strings.TrimSpace(os.Getenv(name))
	if value == "" {
		return "", errs.Invalid("%s is not set; start the program with torchrun, or set it", name)
	}
	return value, nil
}

func numberIn(name string, least, most int) (int, error) {
	value, err := variable(name)
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, errs.Invalid("%s is %.32q, and must be a whole number from %d to %d", name, value, least, most)
	}
	return n, nil
}

func localDevice() (*core.Device, error) {
	if os.Getenv("LOCAL_RANK") == "" {
		return core.OpenDevice(0)
	}
	ordinal, err := numberIn("LOCAL_RANK", 0, MaxRanks-1)
	if err != nil {
		return nil, err
	}
	dev, err := core.OpenDevice(ordinal)
	if err != nil {
		return nil, errs.Hint(err, "LOCAL_RANK is %d", ordinal)
	}
	return dev, nil
}

// torchJoins tells a process's joins apart, as the restart count does the processes. The store outlives both.
var torchJoins atomic.Int64

func idByTorchStore(ctx context.Context, address string, rank, size int) (id ID, err error) {
	key := fmt.Sprintf("/cugo/%s/%d", os.Getenv("TORCHELASTIC_RESTART_COUNT"), torchJoins.Add(1))
	var value []byte
	if rank == 0 {
		if id, err = NewID(ctx, size); err == nil {
			value, err = id.MarshalBinary()
		}
	}
	if err == nil {
		value, err = roster.ShareByTorchStore(ctx, address, key, value)
	}
	if err == nil {
		err = id.UnmarshalBinary(value)
	}
	return id, err
}
