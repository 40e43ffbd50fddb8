package kernelgen

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

var (
	ptxBanner = regexp.MustCompile(`\A(?://.*\n|\n)*`)
	ptxFolder = regexp.MustCompile(`(?m)^(\s*\.file\s+\d+\s+")(?:.*/)?([^/"]*)".*$`)
	ptxCall   = regexp.MustCompile(`(?m) ?// callseq [0-9, ]+$`)
	ptxGap    = regexp.MustCompile(`\n(?:[ \t]*\n){2,}`)
	ptxString = regexp.MustCompile(`(?m)^(\$L__info_string\d+:\n)((?:\s*\.b8 [0-9,]+\n)+)`)
	ptxByte   = regexp.MustCompile(`\b[0-9]+\b`)
)

// tidyPTX takes out what differs from one run or machine to the next, which is the compiler's build, the folders
// of source files and a count of calls. It also takes out runs of empty lines, and shortens line information.
func tidyPTX(ptx string) string {
	ptx = ptxFolder.ReplaceAllString(ptxBanner.ReplaceAllString(ptx, ""), `$1$2"`)
	ptx = ptxString.ReplaceAllStringFunc(ptxCall.ReplaceAllString(ptx, ""), shortenInlined)
	return "\n" + strings.TrimSpace(ptxGap.ReplaceAllString(ptx, "\n\n")) + "\n"
}

// shortenInlined replaces the symbol of an inlined function, which line information spells as a list of bytes, with
// its bare name. A template's symbol can take kilobytes, and that of a static function has the compiler's process id.
func shortenInlined(labelled string) string {
	parts := ptxString.FindStringSubmatch(labelled)
	var symbol []byte
	for _, number := range ptxByte.FindAllString(parts[2], -1) {
		if c, _ := strconv.Atoi(number); c != 0 {
			symbol = append(symbol, byte(c))
		}
	}
	name := demangle.Filter(string(symbol), demangle.NoParams, demangle.NoTemplateParams)
	if at := strings.LastIndex(name, "::"); at >= 0 {
		name = name[at+len("::"):]
	} else if strings.HasPrefix(name, "_Z") {
		name = "inlined"
	}
	var list strings.Builder
	for _, c := range []byte(name) {
		fmt.Fprint(&list, c, ",")
	}
	return parts[1] + ".b8 " + list.String() + "0\n"
}
