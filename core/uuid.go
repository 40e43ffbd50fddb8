package core

import (
	"encoding/hex"
	"strings"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// UUID identifies a device in every process, which its ordinal does not.
type UUID [16]byte

// ParseUUID reads the form that [UUID.String] gives. Case, the prefix and the
// dashes do not matter.
func ParseUUID(text string) (UUID, error) {
	digits := strings.ToLower(strings.TrimSpace(text))
	digits = strings.TrimPrefix(strings.TrimPrefix(digits, "gpu-"), "mig-")
	raw, err := hex.DecodeString(strings.ReplaceAll(digits, "-", ""))
	if err != nil || len(raw) != len(UUID{}) {
		return UUID{}, errs.Invalid("%.64q is not a device UUID, which has 32 hexadecimal digits", text)
	}
	return UUID(raw), nil
}

// String gives the form that nvidia-smi prints and CUDA_VISIBLE_DEVICES takes.
func (u UUID) String() string { return gpu.UUID(u).String() }

// MarshalText gives the form of [UUID.String].
func (u UUID) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText reads what [ParseUUID] does.
func (u *UUID) UnmarshalText(text []byte) error {
	parsed, err := ParseUUID(string(text))
	if err == nil {
		*u = parsed
	}
	return err
}
