package kernelgen

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"strings"
)

// layout is a Go struct in the making. All its padding is written out, so it is the same on every platform.
type layout struct {
	form
	place  string // the start of the name of a member's type, if that has none
	names  scope
	fields strings.Builder
}

func (t *translator) structure(n *node, place string) (form, error) {
	l := &layout{form: form{goAlign: 1, gpuAlign: 1}, place: cmp.Or(ownName(n), place), names: scope{}}
	if err := t.addMembers(l, n, 0); err != nil {
		return form{}, err
	}
	if n.size()%l.goAlign != 0 {
		return form{}, fmt.Errorf("%s at %s is packed into %d bytes, and Go would pad it; %s", spell(n), n.position(), n.size(), unpack)
	}
	l.padTo(n.size())
	for n.size()%l.gpuAlign != 0 { // it is packed
		l.gpuAlign /= 2
	}
	l.code = t.declare(n, place, "struct "+l.fields.String(), func(name, title string) string {
		return fmt.Sprintf("// %s is the struct %s, of %d bytes.\ntype %[1]s struct {\n%[4]s}\n", name, title, l.size, &l.fields)
	})
	return l.form, nil
}

const unpack = "align it, or use an array of bytes"

func (l *layout) padTo(offset int) {
	if offset > l.size {
		fmt.Fprintf(&l.fields, "_ [%d]byte\n", offset-l.size)
	}
	l.size = offset
}

// addMembers adds those of a struct that starts at base. The members of its base classes and its anonymous
// structs become its own, as they are in C++.
func (t *translator) addMembers(l *layout, n *node, base int) error {
	for _, member := range n.childrenOf(dwarf.TagMember) {
		typ, _ := member.of.bare()
		var err error
		switch name := member.name(); {
		case name == "__vptr" || strings.HasPrefix(name, "__v_"):
			return fmt.Errorf("%s has virtual functions or bases, and only the GPU can make one", l.place)
		case typ != nil && isStruct(typ) && (name == "" || strings.HasPrefix(name, "__b_")):
			err = t.addMembers(l, typ, base+member.offset())
		default:
			if err = t.addField(l, member, base+member.offset()); err != nil {
				err = fmt.Errorf("member %s at %s: %w", cmp.Or(name, "with no name"), member.position(), err)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *translator) addField(l *layout, member *node, offset int) error {
	if member.Val(dwarf.AttrBitSize) != nil {
		return errors.New("it is a bit-field; use an integer and masks")
	}
	f, err := t.translate(member.of, l.place+" "+member.name())
	switch {
	case err != nil:
		return err
	case offset < l.size:
		return errors.New("it shares its bytes with another member")
	case offset%f.goAlign != 0:
		return fmt.Errorf("it is packed at byte %d, where Go cannot put it; %s", offset, unpack)
	}
	l.padTo(offset)
	fmt.Fprintf(&l.fields, "%s %s", l.names.claim(goName(member.name())), f.code)
	if strings.HasSuffix(f.code, address.code) {
		fmt.Fprintf(&l.fields, " // %s", oneLine(spell(member.of)))
	}
	l.fields.WriteByte('\n')
	l.size, l.goAlign = offset+f.size, max(l.goAlign, f.goAlign)
	if offset%f.gpuAlign == 0 {
		l.gpuAlign = max(l.gpuAlign, f.gpuAlign)
	}
	return nil
}
