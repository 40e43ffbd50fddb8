package examples_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	_ "github.com/cugo/cugo/core/ipc" // so that a change to the library runs this test again
	_ "github.com/cugo/cugo/sim"
)

func TestExamplesOnSimulator(t *testing.T) {
	bin := t.TempDir()
	build := []string{"build", "-tags=sim", "-ldflags=-s -w", "-o", bin}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build = append(build, "-race")
	}
	output, err := exec.Command("go", append(build, "./hello", "./descriptors", "./ring")...).CombinedOutput()
	require.NoError(t, err, "%s", output)

	for name, want := range map[string]string{
		"hello":       "[2 4 6 8]\n",
		"descriptors": "verified 1048576 words that two processes changed in turn\n",
		"ring":        "verified 100 frames\n",
	} {
		t.Run(name, func(t *testing.T) {
			_, err := os.ReadDir(name) // and so does a change to the example
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			cmd := exec.CommandContext(ctx, filepath.Join(bin, name), "-sim")
			cmd.Env, cmd.WaitDelay = append(os.Environ(), "GORACE=atexit_sleep_ms=0"), 5*time.Second
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", output)
			require.Equal(t, want, string(output))
		})
	}
}
