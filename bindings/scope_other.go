//go:build !(linux && cgo && (amd64 || arm64))

package bindings

import "unsafe"

// No driver opens on this platform, so no call needs a scope.

const scopeSize = 0

func newScopes(*table) unsafe.Pointer { return nil }
func freeScopes(unsafe.Pointer)       {}
