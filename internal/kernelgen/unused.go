package kernelgen

import (
	"debug/dwarf"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// markKernels goes before a source, and makes the compiler log each __global__ that the preprocessor keeps.
// That is the only trace of a template that is never instantiated.
const markKernels = `#undef __global__
#define __global__ _Pragma("message(\"cugo kernel\")") __attribute__((global))
#line 1
`

var (
	kernelMark = regexp.MustCompile(`(?m)^(\S.*?)\((\d+)\): remark.*#pragma message: "cugo kernel"`)
	comment    = regexp.MustCompile(`//.*|(?s:/\*.*?\*/)`)
	calledName = regexp.MustCompile(`\b([A-Za-z]\w*|_[^\W_]\w*)\s*\(`) // and not __launch_bounds__
)

// site is the head of a kernel's definition.
type site struct {
	file        string // its real path
	first, last int    // the lines of its __global__ and of its opening brace
	warning     string // to give if no kernel comes of it
}

// readSites returns the definitions that a log marks. It leaves out those in CUDA's headers, whose paths are absolute.
func (b *build) readSites(log string) (sites []site) {
	files := map[string][]string{}
	for _, mark := range kernelMark.FindAllStringSubmatch(log, -1) {
		name := mark[1]
		file, err := realPath(name)
		if err != nil || filepath.IsAbs(name) {
			continue
		}
		if files[file] == nil {
			text, _ := readSource(file) // the compiler has read it; with no text there is no warning
			files[file] = strings.SplitAfter(comment.ReplaceAllStringFunc(text, func(c string) string {
				return " " + strings.Repeat("\n", strings.Count(c, "\n"))
			}), "\n")
		}
		line, _ := strconv.Atoi(mark[2]) // 0 or too large if it is no line
		if head, ok := definitionAt(files[file], line); ok {
			kernel := "this template kernel"
			if found := calledName.FindStringSubmatch(head); found != nil {
				kernel = "the template kernel " + found[1]
			}
			sites = append(sites, site{file, line, line + strings.Count(head, "\n"), fmt.Sprintf(
				"%s:%d: warning: %s is never instantiated, so it has no Go method; give its arguments, as in --kernel 'scale<float>'",
				filepath.Join(b.dir, name), line, kernel)})
		}
	}
	return sites
}

// definitionAt returns the text from the __global__ of a line to the opening brace, unless it is only a declaration.
func definitionAt(lines []string, line int) (head string, ok bool) {
	if line < 1 || line > len(lines) {
		return "", false
	}
	for i, text := range lines[line-1:] {
		if i == 0 { // a macro may stand for the word
			text = text[max(strings.Index(text, "__global__"), 0):]
		}
		if end := strings.IndexAny(text, "{;"); end >= 0 {
			return head + text[:end], text[end] == '{'
		}
		head += text
	}
	return "", false
}

// unusedTemplates returns a warning for each definition that gave a kernel in none of the builds.
func unusedTemplates(builds []*build) (warnings []string) {
	used := map[string][]int{} // lines, by real path
	for _, b := range builds {
		for _, kernel := range b.kernels {
			if file, err := realPath(kernel.file); err == nil {
				used[file] = append(used[file], int(kernel.number(dwarf.AttrDeclLine)))
			}
		}
	}
	for _, b := range builds {
		for _, s := range b.sites {
			if !slices.ContainsFunc(used[s.file], func(line int) bool { return s.first <= line && line <= s.last }) {
				warnings = append(warnings, s.warning)
				used[s.file] = append(used[s.file], s.first) // once for a header that several sources include
			}
		}
	}
	return warnings
}
