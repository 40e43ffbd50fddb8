package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

const (
	configVariable  = "CUGO_SIM"
	machineVariable = "CUGO_SIM_MACHINE"
)

// Environ returns the environment entries that give a child process a
// configuration, and put it on this process's simulated machine. The child
// reads them with [ConfigFromEnv]; the simulator's libcuda.so.1 does so by itself.
//
//	cmd.Env = append(os.Environ(), sim.Environ(cfg)...)
//
// The child must enable the simulator while this process is alive. Otherwise
// it starts a machine of its own: it can still share memory, but counts free
// memory apart.
func Environ(cfg Config) []string {
	text, _ := json.Marshal(cfg) // a Config holds only plain data
	env := []string{configVariable + "=" + string(text)}
	process.Lock()
	defer process.Unlock()
	if m, err := joinMachine(); err == nil {
		env = append(env, machineVariable+"="+m.Address())
	}
	return env
}

// ConfigFromEnv returns the configuration that the parent process passed with
// [Environ]. If there is none, ok is false and cfg is the zero Config.
func ConfigFromEnv() (cfg Config, ok bool, err error) {
	text := os.Getenv(configVariable)
	if text == "" {
		return Config{}, false, nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&cfg); err != nil {
		return Config{}, false, fmt.Errorf("sim: %s does not hold a configuration as JSON: %w", configVariable, err)
	}
	return cfg, true, nil
}
