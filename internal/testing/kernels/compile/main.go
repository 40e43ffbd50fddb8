// Compile writes the PTX of package kernels. Run it in that package's folder, with
// CUGO_LIBNVRTC naming the library of conda-forge's cuda-nvrtc=12.4:
//
//	go run ./compile
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"

	"github.com/cugo/cugo/bindings/nvrtc"
)

func main() {
	for name, architecture := range map[string]string{"kernels": "compute_75", "cluster": "compute_90"} {
		if err := compile(name, architecture); err != nil {
			log.Fatal(err)
		}
	}
}

func compile(name, architecture string) error {
	compiler, err := nvrtc.Load()
	if err != nil {
		return err
	}
	source, err := os.ReadFile(name + ".cu")
	if err != nil {
		return err
	}
	program, err := compiler.CreateProgram(string(source), name+".cu", nil, nil)
	if err != nil {
		return err
	}
	if err := compiler.CompileProgram(program, []string{"--gpu-architecture=" + architecture}); err != nil {
		messages, _ := compiler.GetProgramLog(program)
		return fmt.Errorf("%w\n%s", err, messages)
	}
	ptx, err := compiler.GetPTX(program)
	if err != nil {
		return err
	}
	start := bytes.Index(ptx, []byte(".version 8.4\n"))
	if start < 0 {
		return fmt.Errorf("%s: the oldest supported driver needs PTX 8.4, which NVRTC 12.4 writes", name)
	}
	text := fmt.Appendf(nil, "// Code generated from %s.cu by \"go run ./compile\". DO NOT EDIT.\n\n%s\n", name, bytes.TrimRight(ptx[start:], "\x00\n"))
	if err := os.WriteFile(name+".ptx", text, 0o644); err != nil {
		return err
	}
	return compiler.DestroyProgram(program)
}
