package kernelgen

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// readOutput returns the file as cugo gen wrote it, even if git has given it CRLF, or nil if there is none.
func readOutput(path string) ([]byte, error) {
	code, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return bytes.ReplaceAll(bytes.TrimPrefix(code, []byte("\ufeff")), []byte("\r\n"), []byte("\n")), err
}

// Check fails unless the file at path holds code.
func Check(path string, code []byte) error {
	old, err := readOutput(path)
	if err != nil || bytes.Equal(old, code) {
		return err
	}
	if old == nil {
		return fmt.Errorf("%s does not exist; run go generate", path)
	}
	if was, now := compilerOf(old), compilerOf(code); was != "" && was != now {
		return fmt.Errorf("%s was made with %s, and this is %s; set CUGO_LIBNVRTC to that release, or run go generate", path, was, now)
	}
	return fmt.Errorf("%s is stale; run go generate", path)
}

func compilerOf(code []byte) string {
	line, _, _ := bytes.Cut(code, []byte("\n"))
	if at := bytes.LastIndex(line, []byte("NVRTC ")); at >= 0 && bytes.HasPrefix(line, []byte(generatedMark)) {
		return strings.TrimSuffix(string(line[at:]), ". DO NOT EDIT.")
	}
	return ""
}

// Write replaces the file at path as a whole, unless somebody else wrote it.
func Write(path string, code []byte) (err error) {
	old, err := readOutput(path)
	if err != nil || bytes.Equal(old, code) {
		return err
	}
	if len(old) > 0 && !bytes.HasPrefix(old, []byte(generatedMark)) {
		return fmt.Errorf("%s was not written by cugo gen, and is left alone; remove it, or give -o", path)
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".cugo-gen-*")
	if err != nil {
		return err
	}
	_, err = temporary.Write(code)
	if err = errors.Join(err, temporary.Chmod(0o644), temporary.Close()); err == nil {
		err = os.Rename(temporary.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temporary.Name()))
	}
	return nil
}
