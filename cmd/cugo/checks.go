package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/bindings/nvrtc"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/sys"
)

// need is how much cugo depends on what a check tries.
type need int

const (
	essential need = iota // nothing else works without it
	sharing               // one of these must work
	optional
	host // a setting of the host, which can be read without a driver
)

// check is one thing that the doctor tries, in a process of its own.
type check struct {
	name   string
	need   need
	try    role
	remedy string // for failures that have none of their own
}

var checks = []check{
	{"driver", essential, tryDriver, "install an NVIDIA driver for CUDA 12.4 or later, and check that nvidia-smi works"},
	{"kernel", essential, tryKernel, "check the GPU with nvidia-smi, and that the driver's libnvidia-ptxjitcompiler is on the library path"},
	{string(viaPool), sharing, viaPool.try, "allocate what is to be shared from memory.NewArena or memory.Plain; WSL 2 cannot share pools"},
	{string(viaVMM), sharing, viaVMM.try, "allocate what is to be shared from a shareable pool or memory.Plain"},
	{string(viaFabric), sharing, viaFabric.try, "only sharing between machines needs it: there, run nvidia-imex and give this user a channel; memory.ShareAuto falls back to file descriptors"},
	{string(viaLegacy), sharing, viaLegacy.try, "allocate what is to be shared from memory.NewArena or a shareable pool"},
	{"event", optional, tryEvent, "give both processes the same writable /dev/shm, or order work with Conn.Send, which needs no IPC event"},
	{"nvrtc", optional, tryNVRTC, "only cugo gen and Device.Compile need it: install NVRTC of the driver's major version, and set CUDA_HOME or CUGO_LIBNVRTC"},
	{"nccl", optional, tryNCCL, "only package collective and \"cugo broadcast\" need it: install an NCCL for the driver's CUDA, or set CUGO_LIBNCCL; NCCL_DEBUG=WARN says more"},
	{"fd-limit", host, tryFileLimit, raiseFileLimit},
	{"namespace", host, tryNamespaces, "mount /proc; sharing from memory.NewArena works in any namespace"},
}

// probeSize is odd, and more than one chunk of virtual memory holds.
const probeSize = 2<<20 + 1

// tryDriver lists the devices, without making a context on any.
func tryDriver(context.Context) (o outcome, err error) {
	version, err := core.DriverVersion()
	if err != nil {
		return o, err
	}
	o.CUDA = cudaRelease(version)
	count, err := core.DeviceCount()
	if err != nil {
		return o, err
	}
	if count == 0 {
		return o, fmt.Errorf("the driver sees no GPU: %w", core.ErrNoDevice)
	}
	cu, err := bindings.Load()
	if err != nil {
		return o, err
	}
	for ordinal := range count {
		info, err := describeDevice(cu, ordinal)
		if err != nil {
			return o, fmt.Errorf("describe device %d: %w", ordinal, err)
		}
		o.Devices = append(o.Devices, info)
	}
	o.Detail = "CUDA " + o.CUDA
	if childDriver == driverSim {
		o.Detail += ", on the simulator"
	}
	return o, nil
}

func describeDevice(cu bindings.Driver, ordinal int) (deviceInfo, error) {
	dev, err := cu.DeviceGet(int32(ordinal))
	if err != nil {
		return deviceInfo{}, err
	}
	name, nameErr := cu.DeviceGetName(dev)
	id, idErr := cu.DeviceGetUUID(dev)
	total, totalErr := cu.DeviceTotalMem(dev)
	major, majorErr := cu.DeviceGetAttribute(bindings.DeviceAttributeComputeCapabilityMajor, dev)
	minor, minorErr := cu.DeviceGetAttribute(bindings.DeviceAttributeComputeCapabilityMinor, dev)
	return deviceInfo{ordinal, name, core.UUID(id), int(total), fmt.Sprintf("%d.%d", major, minor)},
		errors.Join(nameErr, idErr, totalErr, majorErr, minorErr)
}

func tryKernel(ctx context.Context) (o outcome, err error) {
	w, err := newWorker()
	if err != nil {
		return o, err
	}
	defer w.close()
	return outcome{Detail: "ran a kernel on device 0"}, w.mixAndCompare(ctx)
}

// mixAndCompare checks the result of a kernel within this process.
func (w *worker) mixAndCompare(ctx context.Context) error {
	data, result := generate(probeSize), make([]byte, probeSize)
	buf, err := memory.Plain().Alloc(w.s, probeSize)
	if err != nil {
		return err
	}
	defer buf.Close()
	if err := memory.Upload(ctx, w.s, buf, data); err != nil {
		return err
	}
	if err := w.mix(buf, senderValue); err != nil {
		return err
	}
	if err := memory.Download(ctx, w.s, result, buf); err != nil {
		return err
	}
	return compare(data, result, senderValue)
}

// try runs the demo's exchange.
func (t transport) try(ctx context.Context) (o outcome, err error) {
	w, err := newWorker()
	if err != nil {
		return o, err
	}
	defer w.close()
	buf, err := t.allocate(w.s, probeSize)
	if err != nil {
		return o, err
	}
	defer buf.Close()
	via, err := ipc.TransportOf(buf)
	if err != nil {
		return o, err
	}
	return outcome{Detail: "two processes used " + transportNames[via]}, w.exchange(ctx, childDriver, buf, generate(probeSize), nil)
}

const eventRole = "event-waiter"

func tryEvent(ctx context.Context) (o outcome, err error) {
	w, err := newWorker()
	if err != nil {
		return o, err
	}
	defer w.close()
	event, err := ipc.RecordEvent(w.s)
	if err != nil {
		return o, missingShm(err)
	}
	defer event.Close()
	p, err := startPeer(childDriver, eventRole)
	if err != nil {
		return o, err
	}
	err = p.conn.SendMessage(ctx, nil, ipc.Outgoing{Descriptors: []ipc.Descriptor{event.Descriptor()}})
	return outcome{Detail: "a second process waited for an IPC event"}, p.finish(ctx, err)
}

// awaitEvent is the second process of tryEvent.
func awaitEvent(ctx context.Context) (none outcome, err error) {
	conn, err := connectToParent()
	if err != nil {
		return none, err
	}
	msg, err := conn.Recv(ctx, nil)
	if err != nil {
		return none, err
	}
	event, err := msg.Descriptors[0].(ipc.EventDescriptor).Import()
	if err != nil {
		return none, missingShm(err)
	}
	if err := errors.Join(event.Sync(ctx), event.Close(), msg.Close()); err != nil {
		return none, err
	}
	return none, conn.Shutdown(ctx)
}

// missingShm marks the statuses by which the driver says that it cannot use /dev/shm.
func missingShm(err error) error {
	if errors.Is(err, bindings.ErrMapFailed) || errors.Is(err, bindings.ErrOperatingSystem) {
		return &failure{Cause: describe(err), Missing: true}
	}
	return err
}

func tryNVRTC(ctx context.Context) (o outcome, err error) {
	compiler, err := nvrtc.Load()
	if err != nil {
		return o, &failure{Cause: describe(err), Missing: true}
	}
	major, minor, err := compiler.Version()
	if err != nil {
		return o, err
	}
	w, err := newWorker()
	if err != nil {
		return o, err
	}
	defer w.close()
	var module *core.Module
	image, err := w.dev.Compile(mixSource, core.CompileOptions{})
	if err == nil {
		module, err = w.dev.LoadModule(image)
	}
	if err != nil { // the source is sound, so this NVRTC does not suit the device or the driver
		return o, &failure{Cause: fmt.Sprintf("NVRTC %d.%d: %s", major, minor, describe(err)), Missing: true}
	}
	w.kernels.Close()
	w.kernels.Module = module
	if w.kernels.Kernels.Mix, err = module.Kernel("mix"); err != nil {
		return o, err
	}
	return outcome{Detail: fmt.Sprintf("ran a kernel that NVRTC %d.%d compiled", major, minor)}, w.mixAndCompare(ctx)
}

// enoughFiles leaves room for a few buffers of virtual memory with hundreds of chunks each.
const enoughFiles = 4096

// tryFileLimit reads the hard limit, which Go raises the soft one to.
func tryFileLimit(context.Context) (o outcome, err error) {
	_, limit := sys.FileLimit()
	o.Detail = fmt.Sprintf("a process may open %d files", limit)
	if limit < enoughFiles {
		return o, &failure{Missing: true, Cause: fmt.Sprintf(
			"%s, which is under %d; sharing virtual memory takes one for each chunk", o.Detail, enoughFiles)}
	}
	return o, nil
}

// tryNamespaces says what can cross to a process of another container.
func tryNamespaces(context.Context) (o outcome, err error) {
	contained, err := sys.InPIDNamespace()
	if err != nil {
		return o, &failure{Missing: true, Cause: "the pid namespace cannot be read: " + err.Error()}
	}
	where, pids := "the host's pid namespace", "that is rare here"
	if contained {
		where, pids = "a pid namespace of its own", "they often are between containers"
	}
	o.Detail = fmt.Sprintf("pid %d, in %s\n"+
		"arenas, virtual memory, pools and a Conn's ordering cross every namespace\n"+
		"legacy handles fail between two processes whose pids are equal; %s\n"+
		"IPC events need the same /dev/shm, and @ sockets the same network namespace", os.Getppid(), where, pids)
	return o, nil
}
