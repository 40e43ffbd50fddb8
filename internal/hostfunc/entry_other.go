//go:build !(linux && cgo && (amd64 || arm64))

package hostfunc

import "github.com/cugo/cugo/bindings"

// Entry is null, since no driver opens on this platform.
func Entry() bindings.HostFn { return 0 }
