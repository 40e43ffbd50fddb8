//go:build !(linux && cgo && (amd64 || arm64))

package wire

import _ "github.com/cugo/cugo/internal/loader" // stops the build, and says why
