// Package mangled turns the symbols of compiled C++ back into the names that the source has.
//
// It links a demangler, so only the simulator and the command may import it.
package mangled

import (
	"regexp"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// limit cuts a name at 2^12 bytes, since a short symbol can stand for a very long one.
var limit = demangle.MaxLength(12)

// madeUpScope matches the scopes that no source can name: CUDA's compilers put what is static into one of their own.
var madeUpScope = regexp.MustCompile(`\(anonymous namespace\)::|\b_INTERNAL_\w+::`)

// Name returns the name of a function or a variable with its namespaces and template arguments, and without a
// function's parameters: "ops::fill<float>". A symbol that is not mangled is its own name.
func Name(symbol string) string {
	if !strings.HasPrefix(symbol, "_Z") {
		return symbol
	}
	return madeUpScope.ReplaceAllString(demangle.Filter(symbol, demangle.NoParams, demangle.NoEnclosingParams, limit), "")
}

var symbolInText = regexp.MustCompile(`\b_Z\w+`)

// Text replaces each symbol in a message with its [Name].
func Text(message string) string { return symbolInText.ReplaceAllStringFunc(message, Name) }

// Key is the same for two spellings of a name that differ only in their spaces, as "tile<1,2>" and "tile<1, 2>" do.
func Key(name string) string { return strings.ReplaceAll(name, " ", "") }
