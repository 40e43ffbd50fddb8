package kernelgen

import (
	"cmp"
	"slices"
)

// declaration is a Go type that the output declares, with the constants of an enum.
type declaration struct {
	title, content string // its C++ name and what it holds, which together tell one type from another
	wanted         string // its Go name if no other type wants that
	module         string // the first that uses it
	name, code     string
}

// wantedName is the Go form of the name of a struct or an enum, or else of the place that uses it.
func wantedName(n *node, place string) string { return goName(cmp.Or(ownName(n), place)) }

// declare returns the Go name of a struct or an enum. Unless it has declared that type before, for any source,
// it calls code for the declaration.
func (t *translator) declare(n *node, place, content string, code func(name, title string) string) string {
	d := declaration{title: oneLine(cmp.Or(ownName(n), "of "+place)), content: content, wanted: wantedName(n, place), module: t.module}
	for _, other := range t.declarations {
		if other.title == d.title && other.content == d.content {
			return other.name
		}
	}
	if d.name = d.wanted; slices.Contains(t.contested, d.wanted) {
		d.name = t.module + d.wanted
	}
	d.name = t.names.claim(t.prefix + d.name)
	d.code = code(d.name, d.title)
	t.declarations = append(t.declarations, d)
	return d.name
}

// contestedNames returns the names that different types of different sources have wanted.
func (t *translator) contestedNames() (names []string) {
	first := map[string]string{}
	for _, d := range t.declarations {
		if first[d.wanted] = cmp.Or(first[d.wanted], d.module); first[d.wanted] != d.module {
			names = append(names, d.wanted)
		}
	}
	return names
}
