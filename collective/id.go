package collective

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"slices"

	"github.com/cugo/cugo/bindings/nccl"
	"github.com/cugo/cugo/internal/comm"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/roster"
)

// MaxRanks is the most ranks that a communicator can have.
const MaxRanks = roster.MaxSize

// ID is what the ranks of one new communicator join by. It is plain data, which marshals to bytes and to
// JSON, and it serves once.
type ID struct {
	meeting roster.Meeting // with no address if another program made the id
	nccl    string         // empty unless there are external ranks
}

// NewID makes the id of a communicator of size ranks. This process, which need not be one of them, listens
// for them until all have come or ctx ends. It does so on the interface that NCCL_SOCKET_IFNAME names, or
// else on one that NCCL would choose.
//
// external lists the ranks that call NCCL without this package, such as CuPy's. They join by [ID.NCCL].
// Their death is seen only if NCCL reports it.
func NewID(ctx context.Context, size int, external ...int) (ID, error) {
	if err := checkRanks(size, external...); err != nil {
		return ID{}, err
	}
	host, err := roster.OwnAddress()
	if err != nil {
		return ID{}, err
	}
	return newID(ctx, host, size, external)
}

func newID(ctx context.Context, host string, size int, external []int) (id ID, err error) {
	lib, err := comm.Load(ctx)
	if err != nil {
		return ID{}, err
	}
	ncclID := comm.IDMaker(lib)
	if len(external) > 0 {
		made, err := ncclID()
		if err != nil {
			return ID{}, err
		}
		id.nccl, ncclID = string(made), func() ([]byte, error) { return made, nil }
	}
	hub, err := roster.Host(ctx, roster.Meeting{Address: net.JoinHostPort(host, "0"), Token: rand.Text(), Size: size}, external, ncclID)
	if err != nil {
		return ID{}, err
	}
	id.meeting = hub.Meeting
	return id, nil
}

// WrapID takes the 128 bytes of an ncclUniqueId that another program made. To a rank that joins by it, all
// the others are external.
func WrapID(ncclID []byte, size int) (ID, error) {
	id := ID{roster.Meeting{Size: size}, string(ncclID)}
	if err := id.check(); err != nil {
		return ID{}, err
	}
	return id, nil
}

func checkRanks(size int, ranks ...int) error {
	if size < 1 || size > MaxRanks {
		return errs.Invalid("a communicator has 1 to %d ranks, not %d", MaxRanks, size)
	}
	if i := slices.IndexFunc(ranks, func(rank int) bool { return rank < 0 || rank >= size }); i >= 0 {
		return errs.Invalid("there is no rank %d among %d, which count from 0", ranks[i], size)
	}
	return nil
}

func (id ID) check() error {
	if id == (ID{}) {
		return errs.Missing("id")
	}
	if want := len(nccl.UniqueID{}); len(id.nccl) != want && (id.nccl != "" || id.meeting.Address == "") {
		return errs.Invalid("an id of NCCL's has %d bytes, not %d", want, len(id.nccl))
	}
	if _, _, err := net.SplitHostPort(id.meeting.Address); err != nil && id.meeting.Address != "" {
		return errs.Invalid("the id's address, %.100q, is not a host and a port", id.meeting.Address)
	}
	return checkRanks(id.meeting.Size)
}

// Size returns the number of ranks.
func (id ID) Size() int { return id.meeting.Size }

// NCCL returns the ncclUniqueId by which external ranks join. It fails if [NewID] was given none.
func (id ID) NCCL() ([]byte, error) {
	if id.nccl == "" {
		return nil, errs.Invalid("the id has no external ranks; list them in the call to NewID")
	}
	return []byte(id.nccl), nil
}

const (
	idVersion = 1
	idKind    = "collective"
	longestID = 4096
)

type jsonID struct {
	Version float64 `json:"version"` // numbers may come back from other programs as 3.0
	Kind    string  `json:"kind"`
	Size    float64 `json:"size"`
	Address string  `json:"address,omitempty"`
	Token   string  `json:"token,omitempty"`
	NCCL    []byte  `json:"nccl,omitempty"`
}

// MarshalJSON gives an object. Its "size" is the number of ranks, and its "nccl" is [ID.NCCL] in base64.
func (id ID) MarshalJSON() ([]byte, error) {
	if err := id.check(); err != nil {
		return nil, err
	}
	return json.Marshal(jsonID{idVersion, idKind, float64(id.meeting.Size), id.meeting.Address, id.meeting.Token, []byte(id.nccl)})
}

// UnmarshalJSON reads what [ID.MarshalJSON] gave. If data is refused, the id stays as it was.
func (id *ID) UnmarshalJSON(data []byte) error {
	if id == nil {
		return errs.Missing("id")
	}
	refuse := func(format string, args ...any) error {
		return errs.Invalid("this is not a communicator's id: %w", fmt.Errorf(format, args...))
	}
	if len(data) > longestID {
		return refuse("it has %d bytes, above the limit of %d", len(data), longestID)
	}
	var j jsonID
	switch err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &j); {
	case err != nil && len(data) == len(nccl.UniqueID{}):
		return refuse("%w; WrapID takes an id of NCCL's own", err)
	case err != nil:
		return refuse("%w", err)
	case j.Kind != idKind:
		return refuse("its kind is %.32q", j.Kind)
	case j.Version != idVersion:
		return refuse("it is of version %v, and this program reads version %d", j.Version, idVersion)
	case j.Size != float64(int32(j.Size)):
		return refuse("its size is %v", j.Size)
	}
	read := ID{roster.Meeting{Address: j.Address, Token: j.Token, Size: int(j.Size)}, string(j.NCCL)}
	if err := read.check(); err != nil {
		return err
	}
	*id = read
	return nil
}

// MarshalBinary gives the same bytes as [ID.MarshalJSON].
func (id ID) MarshalBinary() ([]byte, error) { return id.MarshalJSON() }

// UnmarshalBinary reads what [ID.MarshalBinary] gave.
func (id *ID) UnmarshalBinary(data []byte) error { return id.UnmarshalJSON(data) }
