package kernelgen

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/cugo/cugo/internal/compiler/mangled"
)

// badExpression matches NVRTC's refusal of an expression of --kernel, which it quotes as a pragma. An error within
// a template's body has the place of that body, and does not match.
var badExpression = regexp.MustCompile(`(?m)^__nv_name_map:\d+: error.*\n(?:[ \t].*\n)*?[ \t]*#pragma nv_mangled_name (.*)$`)

// dropForeign stops asking a source for the kernels that a failed compilation shows it to lack, since they may be
// another source's. It reports whether there were any.
func (b *build) dropForeign(failure error) (dropped bool) {
	if failure == nil {
		return false
	}
	quoted := map[string]bool{}
	for _, match := range badExpression.FindAllStringSubmatch(failure.Error(), -1) {
		quoted[mangled.Key(match[1])] = true
	}
	b.Expressions = slices.DeleteFunc(b.Expressions, func(expression string) bool {
		if !quoted[mangled.Key(expression)] {
			return false
		}
		b.foreign[expression], dropped = failure, true
		return true
	})
	return dropped
}

// refuseUnknownKernels fails if no source has the kernel of a --kernel.
func refuseUnknownKernels(builds []*build, flags []string) error {
	for _, flag := range flags {
		_, expression := splitKernel(flag)
		var failures []error
		for _, b := range builds {
			if failure := b.foreign[expression]; failure != nil {
				failures = append(failures, failure)
			}
		}
		if len(failures) == len(builds) {
			return fmt.Errorf("--kernel %s: no source has that kernel\n%w", flag, errors.Join(failures...))
		}
	}
	return nil
}

// chosenNames returns the Go name that each --kernel gives, if any, by symbol. symbols has that of each expression.
func (b *build) chosenNames(flags []string, symbols map[string]string, kernels []*node) (map[string]string, error) {
	chosen := map[string]string{}
	for _, flag := range flags {
		name, expression := splitKernel(flag)
		if b.foreign[expression] != nil {
			continue
		}
		symbol := symbols[expression]
		if !slices.ContainsFunc(kernels, func(n *node) bool { return n.text(attrLinkageName) == symbol }) {
			return nil, fmt.Errorf("--kernel %s: %s is not a __global__ function", flag, expression)
		}
		if before, ok := chosen[symbol]; ok && before != name {
			return nil, fmt.Errorf("--kernel %s: another --kernel gives that kernel a different name", flag)
		}
		chosen[symbol] = name
	}
	return chosen, nil
}
