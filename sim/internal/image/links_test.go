package image

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheSimulatorLinksItsLibraries(t *testing.T) {
	const module = "github.com/cugo/cugo/"
	linked := func(patterns ...string) string {
		list := exec.Command("go", append([]string{"list", "-deps"}, patterns...)...)
		out, err := list.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	simulator, library := linked(module+"sim"), linked(module+"bindings/...", module+"core/...", module+"store/...", module+"collective")
	for _, name := range []string{"github.com/klauspost/compress", "github.com/pierrec/lz4", "github.com/ianlancetaylor/demangle"} {
		assert.True(t, strings.Contains(simulator, name), "package sim does not link %s", name)
		assert.False(t, strings.Contains(library, name), "the library links %s", name)
	}
}
