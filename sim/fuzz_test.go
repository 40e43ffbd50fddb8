//go:build linux && cgo

package sim

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A configuration that is accepted reaches a child process as it is.
func FuzzConfigFromEnv(f *testing.F) {
	for _, seed := range []string{
		`{"Devices":[{"Name":"a","UUID":[9],"Memory":1024,"Architecture":86},{}],"Visible":"1,GPU-09","DriverVersion":12040,"Without":3}`,
		`{"Fabric":2,"IMEXChannel":1,"SkipKernelChecks":2,"Visible":"-1"}`, `{"Fabrik":2}`, "null", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		t.Setenv(configVariable, strings.ReplaceAll(text, "\x00", "")) // no variable can hold a NUL
		cfg, ok, err := ConfigFromEnv()
		if !ok || err != nil {
			require.Zero(t, cfg)
			return
		}
		if cfg, err = cfg.complete(); err != nil {
			return
		}
		require.LessOrEqual(t, len(cfg.options().Devices), len(cfg.Devices))
		passed, err := json.Marshal(cfg)
		require.NoError(t, err)
		t.Setenv(configVariable, string(passed))
		again, _, err := ConfigFromEnv()
		require.NoError(t, err)
		require.Equal(t, cfg, again)
	})
}

func TestLimitsOfAConfig(t *testing.T) {
	for past := range 2 {
		for _, cfg := range []Config{
			{Devices: make([]Device, 16+past)}, {Devices: []Device{{Memory: 1<<40 + int64(past)}}}, {DriverVersion: 12040 - past},
		} {
			_, err := cfg.complete()
			require.Equal(t, past == 1, err != nil, "%+v: %v", cfg, err)
		}
	}
}
