// Package storewire is the store's protocol, as docs/store-protocol.md lays it out: packets of JSON with file
// descriptors, and the manifest that one of those holds.
package storewire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/sys"
)

// Version is that of the protocol.
const Version = 1

// The limits.
const (
	MaxPacket = 8192
	MaxName   = 255
	MaxChunks = 64
	maxNumber = 1 << 53 // of any size or version

	// MaxEarlier is how many past versions of an entry are known, so that a commit which is repeated is not made twice.
	MaxEarlier = 8
)

// Op says what a packet is.
type Op string

// What a client may ask.
const (
	Hello    Op = "hello"
	List     Op = "list"
	Describe Op = "describe"
	Open     Op = "open"
	Claim    Op = "claim"
	Ping     Op = "ping"
	Wait     Op = "wait"
	Commit   Op = "commit"
	Restore  Op = "restore"
	Remove   Op = "remove"
	Replace  Op = "replace"
)

// What the server may answer.
const (
	OK      Op = "ok"
	Entry   Op = "entry"
	Granted Op = "granted"
	Stale   Op = "stale"
	Record  Op = "record"
	Failure Op = "error"
)

// The codes of a Failure.
const (
	NotFound = "not_found"
	Refused  = "refused"
	Invalid  = "invalid"
	Failed   = "failed"
)

// Past is a version that was once current.
type Past struct {
	ID      string `json:"id"`
	Version int    `json:"version"`
}

// Message is a packet. An Op uses only some of the fields.
type Message struct {
	Protocol int `json:"protocol"`
	Op       Op  `json:"op"`

	Name    string `json:"name,omitempty"`
	Device  string `json:"device,omitempty"`
	ID      string `json:"id,omitempty"` // of one version, chosen by its writer
	Version int    `json:"version,omitempty"`
	Size    int    `json:"size,omitempty"` // of the tensors
	Tensors int    `json:"tensors,omitempty"`
	Chunks  []int  `json:"chunks,omitempty"`
	Readers int    `json:"readers,omitempty"`

	Resume   bool   `json:"resume,omitempty"`   // a claim that an earlier server granted
	Restored bool   `json:"restored,omitempty"` // a record that only a reader vouches for
	Earlier  []Past `json:"earlier,omitempty"`

	Code string `json:"code,omitempty"`
	Text string `json:"text,omitempty"`

	// FDs are the manifest's, and then each chunk's.
	FDs []int `json:"-"`
}

// Encode gives a packet's bytes.
func (m Message) Encode() []byte {
	m.Protocol = Version
	data, _ := json.Marshal(m) // it is plain data
	return data
}

// Decode reads a packet's bytes.
func Decode(data []byte) (m Message, err error) {
	if len(data) > MaxPacket || !utf8.Valid(data) {
		return m, fmt.Errorf("a packet has at most %d bytes of UTF-8", MaxPacket)
	}
	// Another version may have other types in the rest.
	if err = json.Unmarshal(data, &m); m.Protocol != Version {
		if m.Protocol == 0 {
			return m, errors.New("the other side does not speak the store's protocol")
		}
		return m, fmt.Errorf("the store's protocol has version %d on one side, and %d on the other", m.Protocol, Version)
	}
	return m, err
}

// CheckName refuses what cannot name an entry.
func CheckName(name string) error {
	if name == "" || len(name) > MaxName || !utf8.ValidString(name) {
		return errs.Invalid("an entry's name has 1 to %d bytes of UTF-8, and %.300q does not", MaxName, name)
	}
	return nil
}

var (
	devicePattern = regexp.MustCompile(`^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	idPattern     = regexp.MustCompile(`^[0-9A-Za-z]{16,32}$`)
)

// CheckKey refuses a message with no valid name and device.
func (m *Message) CheckKey() error {
	if !devicePattern.MatchString(m.Device) {
		return errs.Invalid("%.64q is not a GPU's UUID", m.Device)
	}
	return CheckName(m.Name)
}

// CheckEntry refuses a message that does not hold all of a version, with its files.
func (m *Message) CheckEntry() error {
	if err := m.checkContent(); err != nil {
		return err
	}
	if len(m.FDs) != 1+len(m.Chunks) {
		return errs.Invalid("an entry has a file for its manifest and for each chunk, and not %d files for %d chunks", len(m.FDs), len(m.Chunks))
	}
	if _, err := sys.SealedSize(m.FDs[0], MaxManifest); err != nil {
		return errs.Invalid("the manifest %w", err)
	}
	return nil
}

func (m *Message) checkContent() error {
	room := 0
	for _, size := range m.Chunks {
		if room += size; size <= 0 || int64(size) > maxNumber/MaxChunks {
			return errs.Invalid("a chunk cannot have %d bytes", size)
		}
	}
	switch {
	case !idPattern.MatchString(m.ID):
		return errs.Invalid("an id has 16 to 32 letters and digits")
	case len(m.Chunks) == 0 || len(m.Chunks) > MaxChunks:
		return errs.Invalid("an entry has 1 to %d chunks, and not %d", MaxChunks, len(m.Chunks))
	case m.Size < 0 || m.Size > room || m.Tensors < 0 || m.Tensors > MaxTensors:
		return errs.Invalid("an entry's size or count of tensors is out of range")
	}
	return cmp.Or(CheckVersion(m.Version), m.CheckKey())
}

// CheckVersion refuses a number that not every reader of JSON could hold.
func CheckVersion(version int) error {
	if version < 0 || int64(version) >= maxNumber {
		return errs.Invalid("version %d is out of range", version)
	}
	return nil
}

// CheckRecord refuses what a server cannot have written to its state file, or sent to the next server.
func (m *Message) CheckRecord() error {
	for _, past := range m.Earlier {
		if !idPattern.MatchString(past.ID) || CheckVersion(past.Version) != nil {
			return errs.Invalid("a past version's id or number is out of range")
		}
	}
	switch {
	case m.Op != Record || len(m.Earlier) > MaxEarlier:
		return errs.Invalid("a record has the op %q, and at most %d past versions", Record, MaxEarlier)
	case len(m.FDs) > 0:
		return m.CheckEntry()
	case m.ID != "" || len(m.Chunks) > 0:
		return m.checkContent()
	}
	return cmp.Or(CheckVersion(m.Version), m.CheckKey())
}
