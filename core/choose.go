package core

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// Image is a module's code for one architecture. It serves the code that "cugo gen" generates, through
// [Device.LoadBest].
type Image struct {
	Arch string // as NVRTC names it: "sm_90" for a cubin, and "compute_75" for PTX
	Code string // the cubin or the PTX
}

var (
	archName        = regexp.MustCompile(`^(sm|compute)_([1-9][0-9]{1,2})([af]?)$`)
	declaredVersion = regexp.MustCompile(`(?m)^\.version ([0-9]{1,3})\.([0-9])\b`)
)

// LoadBest serves the code that "cugo gen" generates; other code calls [Device.LoadModule]. It loads the image that
// suits the device best: a cubin that the driver takes, or else the PTX for the newest architecture that the
// device has. On the simulator it is always PTX. If none fits the device, the error matches [ErrUnsupported].
//
// PTX from a toolkit that is newer than the driver is given the driver's version, so it loads unless it has
// an instruction that the driver does not know.
func (d *Device) LoadBest(images ...Image) (*Module, error) {
	architecture, err := d.architecture()
	if err != nil {
		return nil, err
	}
	driver, err := DriverVersion()
	if err != nil {
		return nil, err
	}
	fitting, err := rankImages(images, architecture, !simulated())
	if err != nil {
		return nil, err
	}
	var module *Module
	for _, image := range fitting {
		module, err = d.LoadModule([]byte(image.Code))
		if errors.Is(err, bindings.ErrUnsupportedPTXVersion) {
			module, err = d.LoadModule([]byte(limitVersion(image.Code, newestPTX(driver))))
		}
		if _, refused := errors.AsType[*BuildError](err); !refused {
			break
		}
	}
	return module, err
}

// rankImages returns the images that run on an architecture, the best first.
func rankImages(images []Image, device int, cubins bool) ([]Image, error) {
	var (
		fitting []Image
		names   []string
		rank    = map[string]int{}
	)
	for _, image := range images {
		parts := archName.FindStringSubmatch(image.Arch)
		if parts == nil {
			return nil, errs.Invalid("%q is not an architecture such as sm_90 or compute_75", image.Arch)
		}
		built, _ := strconv.Atoi(parts[2]) // it is three digits at most
		cubin, suffix := parts[1] == "sm", parts[3]
		names = append(names, image.Arch)
		// A cubin, and code for a family ("f"), run within one major version. "a" is for that very architecture.
		if built > device || cubin && !cubins || (cubin || suffix == "f") && built/10 != device/10 || suffix == "a" && built != device {
			continue
		}
		fitting, rank[image.Arch] = append(fitting, image), 2*built+len(suffix)
		if cubin {
			rank[image.Arch] += 1 << 16
		}
	}
	if len(images) == 0 {
		return nil, errs.Invalid("there is no image to load")
	}
	if len(fitting) == 0 {
		return nil, errs.Errorf(ErrUnsupported, "the code is for %s, and does not run on this device, which is sm_%d; build it with --arch compute_%[2]d",
			strings.Join(names, ", "), device)
	}
	slices.SortStableFunc(fitting, func(a, b Image) int { return cmp.Compare(rank[b.Arch], rank[a.Arch]) })
	return fitting, nil
}

// newestPTX returns the latest version of PTX that a driver is known to compile, as 84 for 8.4.
func newestPTX(driver int) int {
	switch {
	case driver >= 13000:
		return 90 + min(driver-13000, 90)/10
	case driver >= 12090:
		return 88
	case driver >= 12080:
		return 87
	case driver >= 12050:
		return 85
	}
	return 84
}

// limitVersion lowers the .version of PTX to limit. The driver checks each instruction against it.
func limitVersion(ptx string, limit int) string {
	at := declaredVersion.FindStringSubmatchIndex(ptx)
	if at == nil {
		return ptx
	}
	if version, _ := strconv.Atoi(ptx[at[2]:at[3]] + ptx[at[4]:at[5]]); version <= limit { // it is four digits at most
		return ptx
	}
	return fmt.Sprintf("%s%d.%d%s", ptx[:at[2]], limit/10, limit%10, ptx[at[5]:])
}
