// Package compat finds incompatible API changes since a commit.
package compat

import (
	"fmt"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// Check compares m with the module at a git revision.
func Check(m *api.Module, rev string) (diag.List, error) {
	tmp, err := os.MkdirTemp("", "stubcheck-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(tmp)
	base, err := checkout(m.Root, rev, tmp)
	if err != nil {
		return nil, fmt.Errorf("read revision %q: %w", rev, err)
	}

	var out diag.List
	for _, old := range base.Packages {
		now := m.Package(old.Dir)
		if now == nil || now.Path != old.Path {
			out.Addf(old.Pos, "incompatible with %s: package %s: removed", rev, old.Path)
			continue
		}
		for _, c := range apidiff.Changes(old.Types, now.Types).Changes {
			name := subject.FindString(strings.NewReplacer("(*", "", ")", "").Replace(c.Message))
			if c.Compatible || strings.HasSuffix(c.Message, "old is comparable, new is not") && isHandle(old, name) {
				continue
			}
			pos := now.PosOf(name)
			if now.Symbols[name] == nil {
				pos = old.PosOf(name)
			}
			out.Addf(pos, "incompatible with %s: %s.%s", rev, old.Name, c.Message)
		}
	}
	return out, nil
}

var subject = regexp.MustCompile(`^[\pL\pN_.]+`)

// isHandle reports whether name is an opaque struct that is used through a
// pointer, so that its hidden fields may change without breaking a caller.
func isHandle(p *api.Package, name string) bool {
	if !slices.ContainsFunc(p.Decls, func(d *api.Decl) bool { return d.Name == name && d.Opaque }) {
		return false
	}
	t := p.Types.Scope().Lookup(name).Type()
	return types.NewMethodSet(t).Len() == 0 && types.NewMethodSet(types.NewPointer(t)).Len() > 0
}

// checkout loads a revision from a copy under tmp, and leaves the repository untouched.
func checkout(root, rev, tmp string) (*api.Module, error) {
	archive, tree := filepath.Join(tmp, "base.tar"), filepath.Join(tmp, "base")
	if err := os.Mkdir(tree, 0o755); err != nil {
		return nil, err
	}
	for _, cmd := range []*exec.Cmd{
		exec.Command("git", "-C", root, "archive", "--format=tar", "--output", archive, "--end-of-options", rev),
		exec.Command("tar", "-C", tree, "-xf", archive),
	} {
		if output, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%s: %w: %s", cmd.Args[0], err, strings.TrimSpace(string(output)))
		}
	}
	return api.Load(tree)
}
