package header

import (
	"os"
	"regexp"
	"strconv"
	"strings"
)

// Revision is one form of a function that cuGetProcAddress can return.
type Revision struct {
	Base    string // the function's name without a suffix
	Version int    // the CUDA version that introduced this form
	Params  int
}

var revision = regexp.MustCompile(`\*\s*PFN_(\w+)_v(\d+)\)\s*\(([^;]*)\)\s*;`)

// Revisions reads cudaTypedefs.h. It reads the text, not the preprocessed C,
// because the oldest revisions are hidden behind an #if. It leaves out the
// forms for the per-thread default stream.
func Revisions(path string) ([]Revision, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var list []Revision
	for _, m := range revision.FindAllStringSubmatch(string(data), -1) {
		r := Revision{Base: m[1]}
		if r.Version, err = strconv.Atoi(m[2]); err != nil {
			return nil, err
		}
		if params := strings.TrimSpace(m[3]); params != "" && params != "void" {
			r.Params = strings.Count(params, ",") + 1
		}
		list = append(list, r)
	}
	return list, nil
}
