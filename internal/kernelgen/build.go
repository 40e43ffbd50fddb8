package kernelgen

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/cugo/cugo/internal/compiler"
)

// build is the compilation of one source, for which its folder must be the current one.
type build struct {
	compiler.Input
	dir string // that folder, as the user names it

	// What run finds:
	out      module
	kernels  []*node
	chosen   map[string]string // the Go names that --kernel gives, by symbol
	foreign  map[string]error  // why each expression of --kernel that is not for this source failed here
	sites    []site
	warnings string
}

func (b *build) path() string { return filepath.Join(b.dir, b.Name) }

// run compiles for each architecture. All must give the same Go code.
func (b *build) run(o Options) error {
	var (
		asked = fullArchs(o.Archs)
		first translation
	)
	for i, arch := range architectures(asked) {
		code, compiled, err := b.image(arch)
		for i == 0 && len(o.Sources) > 1 && b.dropForeign(err) {
			code, compiled, err = b.image(arch)
		}
		if err != nil {
			if i == 0 && len(asked) > 0 && !slices.Contains(asked, arch) && !slices.Contains(asked, assembled(arch)) {
				err = fmt.Errorf("%w\nPTX is always embedded; --arch compute_NN chooses its architecture", err)
			}
			return err
		}
		kernels, sites, err := b.describe(arch)
		if err == nil {
			err = sameKernels(compiled.PTX, kernels)
		}
		if err != nil {
			return err
		}
		chosen, err := b.chosenNames(o.Kernels, compiled.Symbols, kernels)
		if err != nil {
			return err
		}
		alone, err := translateAlone(kernels, chosen)
		if err != nil {
			return err
		}
		if i == 0 {
			first, b.kernels, b.chosen, b.sites, b.warnings = alone, kernels, chosen, sites, b.messages(compiled.Log)
		} else if !reflect.DeepEqual(alone, first) {
			return fmt.Errorf("%s has other kernels or types for %s than for %s; __CUDA_ARCH__ may change only their bodies", b.path(), arch, b.out.Images[0].Arch)
		}
		b.out.Images = append(b.out.Images, code)
	}
	return nil
}

// translation is the Go form of one compilation, to compare with that of another.
type translation struct {
	kernels []kernel
	types   []declaration
}

func translateAlone(nodes []*node, chosen map[string]string) (translation, error) {
	t := &translator{names: scope{}, forms: map[*node]form{}}
	kernels, err := t.translateKernels(nodes, chosen)
	return translation{kernels, t.declarations}, err
}
