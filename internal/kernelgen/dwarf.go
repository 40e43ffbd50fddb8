package kernelgen

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
)

// node is an entry of DWARF, with its references resolved.
type node struct {
	*dwarf.Entry
	of       *node // its type, or the type that it is made from; nil for none
	children []*node
	file     string
}

// attrLinkageName is DW_AT_MIPS_linkage_name, which NVRTC writes for a function's symbol.
const attrLinkageName dwarf.Attr = 0x2007

// entryFlag marks a kernel in the st_other of a cubin's symbol.
const entryFlag = 0x10

func (n *node) text(attr dwarf.Attr) string  { s, _ := n.Val(attr).(string); return s }
func (n *node) number(attr dwarf.Attr) int64 { v, _ := n.Val(attr).(int64); return v }
func (n *node) name() string                 { return n.text(dwarf.AttrName) }
func (n *node) size() int                    { return int(n.number(dwarf.AttrByteSize)) }

// position is the file and the line of the declaration.
func (n *node) position() string {
	return fmt.Sprintf("%s:%d", n.file, n.number(dwarf.AttrDeclLine))
}

// offset is where a member lies in its struct.
func (n *node) offset() int {
	const plusConstant = 0x23 // DW_OP_plus_uconst
	if program, _ := n.Val(dwarf.AttrDataMemberLoc).([]byte); len(program) > 1 && program[0] == plusConstant {
		offset, _ := binary.Uvarint(program[1:])
		return int(offset)
	}
	return int(n.number(dwarf.AttrDataMemberLoc))
}

// childrenOf returns the children that have a tag.
func (n *node) childrenOf(tag dwarf.Tag) (found []*node) {
	for _, child := range n.children {
		if child.Tag == tag {
			found = append(found, child)
		}
	}
	return found
}

// bare strips typedefs and qualifiers from a type, and reports whether const was among them. It gives nil for void.
func (n *node) bare() (typ *node, isConst bool) {
	for ; n != nil; n = n.of {
		switch n.Tag {
		case dwarf.TagConstType:
			isConst = true
		case dwarf.TagTypedef, dwarf.TagVolatileType, dwarf.TagRestrictType:
		case dwarf.TagUnspecifiedType:
			return nil, isConst
		case dwarf.TagArrayType:
			_, elements := n.of.bare()
			return n, isConst || elements
		default:
			return n, isConst
		}
	}
	return nil, isConst
}

// readKernels returns the kernels of a cubin that was compiled with -G in the current folder. Their files are
// given as paths from dir.
func readKernels(cubin []byte, dir string) ([]*node, error) {
	// Package elf refuses the number that CUDA 12 puts in e_version.
	const versionOffset = 20
	if cubin = bytes.Clone(cubin); len(cubin) < versionOffset+4 {
		return nil, errors.New("the compiler made no cubin")
	}
	binary.LittleEndian.PutUint32(cubin[versionOffset:], uint32(elf.EV_CURRENT))
	file, err := elf.NewFile(bytes.NewReader(cubin))
	if err != nil {
		return nil, err
	}
	symbols, err := file.Symbols()
	if err != nil && !errors.Is(err, elf.ErrNoSymbols) {
		return nil, err
	}
	entries := map[string]bool{}
	for _, symbol := range symbols {
		if elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && symbol.Other&entryFlag != 0 {
			entries[symbol.Name] = true
		}
	}
	if len(entries) == 0 {
		return nil, nil
	}
	data, err := file.DWARF()
	if err != nil {
		return nil, err
	}
	nodes, err := readNodes(data, dir)
	var kernels []*node
	for _, n := range nodes {
		if symbol := n.text(attrLinkageName); n.Tag == dwarf.TagSubprogram && entries[symbol] {
			kernels = append(kernels, n)
			delete(entries, symbol)
		}
	}
	if err == nil && len(entries) > 0 {
		err = fmt.Errorf("%d kernels have no description", len(entries))
	}
	return kernels, err
}

func readNodes(data *dwarf.Data, dir string) ([]*node, error) {
	var (
		nodes, parents []*node
		files          []string
		byOffset       = map[dwarf.Offset]*node{}
	)
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		if err != nil {
			return nil, err
		}
		if entry == nil {
			break
		}
		if entry.Tag == 0 {
			if len(parents) == 0 { // the reader gives such entries for ever when the section is cut short
				return nil, errors.New("its entries end more often than they begin")
			}
			parents = parents[:len(parents)-1]
			continue
		}
		n := &node{Entry: entry}
		if n.Tag == dwarf.TagCompileUnit {
			if files, err = readFiles(data, n, dir); err != nil {
				return nil, err
			}
		}
		if i := n.number(dwarf.AttrDeclFile); i < int64(len(files)) {
			n.file = files[i]
		}
		if len(parents) > 0 {
			parent := parents[len(parents)-1]
			parent.children = append(parent.children, n)
		}
		if n.Children {
			parents = append(parents, n)
		}
		nodes, byOffset[n.Offset] = append(nodes, n), n
	}
	for _, n := range nodes {
		if offset, ok := n.Val(dwarf.AttrType).(dwarf.Offset); ok {
			n.of = byOffset[offset]
		}
	}
	return nodes, nil
}

func readFiles(data *dwarf.Data, unit *node, dir string) (names []string, err error) {
	lines, err := data.LineReader(unit.Entry)
	if err != nil || lines == nil {
		return nil, err
	}
	for _, file := range lines.Files() {
		var name string
		if file != nil {
			name = file.Name
		}
		if inside, err := filepath.Rel(unit.text(dwarf.AttrCompDir), name); err == nil && filepath.IsLocal(inside) {
			name = filepath.Join(dir, inside)
		}
		names = append(names, name)
	}
	return names, nil
}
