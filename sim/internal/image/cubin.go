package image

import (
	"bytes"
	"debug/elf"
	"slices"
	"strings"

	"github.com/cugo/cugo/sim/internal/ptx"
)

const (
	elfHeader   = 64
	machineCUDA = 190
	entryPoint  = 0x10 // in a symbol's "other" byte
	isManaged   = 0x04
	cudaObject  = 13 // a symbol type of relocatable code
)

// cubinSize returns the end of the header tables, which come last.
func cubinSize(header []byte) uint64 {
	programs := le.Uint64(header[32:]) + uint64(le.Uint16(header[54:]))*uint64(le.Uint16(header[56:]))
	sections := le.Uint64(header[40:]) + uint64(le.Uint16(header[58:]))*uint64(le.Uint16(header[60:]))
	return max(programs, sections, elfHeader)
}

func readCubin(data []byte, architecture int) (*ptx.Module, error) {
	if len(data) < elfHeader {
		return nil, ErrInvalid
	}
	// Older cubins keep the toolkit's version where ELF wants its own.
	data = bytes.Clone(data)
	le.PutUint32(data[20:], uint32(elf.EV_CURRENT))
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || f.Class != elf.ELFCLASS64 || f.Machine != machineCUDA {
		return nil, ErrInvalid
	}
	m := &ptx.Module{Target: int(data[48])}
	if f.ABIVersion >= 8 {
		m.Target = int(data[49])
	}
	if !runsOn(m.Target, architecture) {
		return nil, ErrArchitecture
	}
	symbols, err := f.Symbols()
	if err != nil {
		return nil, ErrInvalid
	}
	for _, s := range symbols {
		if s.Section == elf.SHN_UNDEF || int(s.Section) >= len(f.Sections) {
			continue
		}
		section := f.Sections[s.Section]
		switch kind := elf.ST_TYPE(s.Info); {
		case kind == elf.STT_FUNC && s.Other&entryPoint != 0:
			k := readKernel(f, s.Name)
			if slices.ContainsFunc(k.Params, func(p ptx.Param) bool { return p.Offset+p.Size > k.ParamBytes() }) {
				return nil, ErrInvalid
			}
			m.Kernels = append(m.Kernels, k)
		case kind != elf.STT_OBJECT && kind != cudaObject || s.Size > maxImage:
		case strings.HasPrefix(section.Name, ".nv.global") || section.Name == ".nv.constant3":
			v := ptx.Variable{Name: s.Name, Size: int(s.Size), Managed: s.Other&isManaged != 0}
			if all, err := section.Data(); section.Type != elf.SHT_NOBITS && err == nil && s.Value <= uint64(len(all)) && s.Size <= uint64(len(all))-s.Value {
				v.Init = all[s.Value:][:s.Size]
			}
			m.Variables = append(m.Variables, v)
		}
	}
	return m, nil
}

// The records of a kernel's information section.
const (
	formatSized    = 4
	infoMaxThreads = 0x05
	infoBlock      = 0x10
	infoParam      = 0x17
	infoCluster    = 0x3d
	infoLargeParam = 0x45
)

// reservedShared is the part of a kernel's shared section that the system takes.
const reservedShared = 1 << 10

func readKernel(f *elf.File, name string) ptx.Kernel {
	k := ptx.Kernel{Name: name}
	if s := f.Section(".nv.shared." + name); s != nil && s.Size > reservedShared {
		k.Shared = int(min(s.Size, maxImage) - reservedShared)
	}
	var info []byte
	if s := f.Section(".nv.info." + name); s != nil {
		info, _ = s.Data()
	}
	for len(info) >= 4 {
		attribute, size := info[1], 0
		if info[0] == formatSized {
			size = min(int(le.Uint16(info[2:])), len(info)-4)
		}
		value := info[4 : 4+size]
		if info = info[4+size:]; size != 12 {
			continue
		}
		words := [3]int{int(le.Uint32(value)), int(le.Uint32(value[4:])), int(le.Uint32(value[8:]))}
		switch attribute {
		case infoMaxThreads:
			k.MaxThreads = ptx.Volume(words)
		case infoBlock:
			k.Block = words
		case infoCluster:
			k.Cluster = words
		case infoParam, infoLargeParam:
			ordinal, p := words[1]&0xffff, ptx.Param{Offset: words[1] >> 16, Size: words[2] >> 18}
			if attribute == infoLargeParam {
				p.Size = words[2] & 0xffff
			}
			k.Params = append(k.Params, make([]ptx.Param, max(ordinal+1-len(k.Params), 0))...)
			k.Params[ordinal] = p
		}
	}
	return k
}
