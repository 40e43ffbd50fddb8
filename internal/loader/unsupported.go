//go:build !(linux && cgo && (amd64 || arm64))

package loader

// The compiler's complaint about this name is the message. It is the only one,
// because the packages that import this one are then not compiled.
const _ = cugo_needs_Linux_on_amd64_or_arm64_with_CGO_ENABLED_1_and_a_C_compiler
