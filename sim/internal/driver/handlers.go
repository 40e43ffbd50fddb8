package driver

import (
	"strings"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/entry"
)

// Handlers returns the driver functions that the simulator has. ready is called after each successful cuInit.
func (d *Driver) Handlers(ready func()) *entry.Handlers {
	return &entry.Handlers{
		Init: func(_ *entry.Thread, flags uint32) cu.Result {
			return attempt(func() {
				d.init(flags)
				ready()
			})
		},
		DriverGetVersion: func(_ *entry.Thread, out *int32) cu.Result {
			return attempt(func() { *given(out) = int32(d.Version) })
		},
		GetErrorName: func(_ *entry.Thread, status cu.Result, out **byte) cu.Result {
			return attempt(func() { *out = entry.CString(statusName(status, out)) })
		},
		GetErrorString: func(_ *entry.Thread, status cu.Result, out **byte) cu.Result {
			return attempt(func() {
				words := strings.TrimPrefix(strings.TrimPrefix(statusName(status, out), "CUDA_"), "ERROR_")
				*out = entry.CString(strings.ToLower(strings.ReplaceAll(words, "_", " ")))
			})
		},

		CtxCreate:                            with4(d, call.ctxCreate),
		CtxCreateV2:                          with3(d, call.ctxCreateV2),
		CtxDestroy:                           with1(d, call.ctxDestroy),
		CtxDisablePeerAccess:                 with1(d, call.ctxDisablePeerAccess),
		CtxEnablePeerAccess:                  with2(d, call.ctxEnablePeerAccess),
		CtxGetCurrent:                        with1(d, call.ctxGetCurrent),
		CtxGetDevice:                         with1(d, call.ctxGetDevice),
		CtxGetDeviceV2:                       with2(d, call.ctxGetDeviceV2),
		CtxGetFlags:                          with1(d, call.ctxGetFlags),
		CtxGetID:                             with2(d, call.ctxGetID),
		CtxGetStreamPriorityRange:            with2(d, call.ctxGetStreamPriorityRange),
		CtxPopCurrent:                        with1(d, call.ctxPopCurrent),
		CtxPushCurrent:                       with1(d, call.ctxPushCurrent),
		CtxSetCurrent:                        with1(d, call.ctxSetCurrent),
		CtxSynchronize:                       with0(d, call.ctxSynchronize),
		CtxSynchronizeV2:                     with1(d, call.ctxSynchronizeV2),
		DevResourceGenerateDesc:              with3(d, call.devResourceGenerateDesc),
		DeviceCanAccessPeer:                  with3(d, call.deviceCanAccessPeer),
		DeviceGet:                            with2(d, call.deviceGet),
		DeviceGetAttribute:                   with3(d, call.deviceGetAttribute),
		DeviceGetCount:                       with1(d, call.deviceGetCount),
		DeviceGetDefaultMemPool:              with2(d, call.deviceGetDefaultMemPool),
		DeviceGetDevResource:                 with3(d, call.deviceGetDevResource),
		DeviceGetGraphMemAttribute:           with3(d, call.deviceGetGraphMemAttribute),
		DeviceGetMemPool:                     with2(d, call.deviceGetMemPool),
		DeviceGetName:                        with3(d, call.deviceGetName),
		DeviceGetPCIBusID:                    with3(d, call.deviceGetPCIBusID),
		DeviceGetUUID:                        with2(d, call.deviceGetUUID),
		DeviceGetUUIDV1:                      with2(d, call.deviceGetUUID),
		DeviceGraphMemTrim:                   with1(d, call.deviceGraphMemTrim),
		DevicePrimaryCtxGetState:             with3(d, call.primaryGetState),
		DevicePrimaryCtxRelease:              with1(d, call.primaryRelease),
		DevicePrimaryCtxReset:                with1(d, call.primaryReset),
		DevicePrimaryCtxRetain:               with2(d, call.primaryRetain),
		DevicePrimaryCtxSetFlags:             with2(d, call.primarySetFlags),
		DeviceSetGraphMemAttribute:           with3(d, call.deviceSetGraphMemAttribute),
		DeviceSetMemPool:                     with2(d, call.deviceSetMemPool),
		DeviceTotalMem:                       with2(d, call.deviceTotalMem),
		EventCreate:                          with2(d, call.eventCreate),
		EventDestroy:                         with1(d, call.eventDestroy),
		EventElapsedTime:                     with3(d, call.eventElapsedTime),
		EventElapsedTimeV1:                   with3(d, call.eventElapsedTime),
		EventQuery:                           with1(d, call.eventQuery),
		EventRecord:                          with2(d, call.eventRecord),
		EventRecordWithFlags:                 with3(d, call.eventRecordWithFlags),
		EventSynchronize:                     with1(d, call.eventSynchronize),
		FuncGetAttribute:                     with3(d, call.funcGetAttribute),
		FuncGetName:                          with2(d, call.funcGetName),
		FuncGetParamInfo:                     with4(d, call.funcGetParamInfo),
		FuncLoad:                             with1(d, call.funcLoad),
		FuncSetAttribute:                     with3(d, call.funcSetAttribute),
		GraphCreate:                          with2(d, call.graphCreate),
		GraphDebugDotPrint:                   with3(d, call.graphDebugDotPrint),
		GraphDestroy:                         with1(d, call.graphDestroy),
		GraphExecDestroy:                     with1(d, call.graphExecDestroy),
		GraphExecUpdate:                      with3(d, call.graphExecUpdate),
		GraphGetNodes:                        with3(d, call.graphGetNodes),
		GraphInstantiateWithFlags:            with3(d, call.graphInstantiate),
		GraphLaunch:                          with2(d, call.graphLaunch),
		GraphNodeGetType:                     with2(d, call.graphNodeGetType),
		GraphUpload:                          with2(d, call.graphUpload),
		GreenCtxCreate:                       with4(d, call.greenCtxCreate),
		GreenCtxDestroy:                      with1(d, call.greenCtxDestroy),
		GreenCtxStreamCreate:                 with4(d, call.greenCtxStreamCreate),
		IPCCloseMemHandle:                    with1(d, call.ipcCloseMemHandle),
		IPCGetEventHandle:                    with2(d, call.ipcGetEventHandle),
		IPCGetMemHandle:                      with2(d, call.ipcGetMemHandle),
		IPCOpenEventHandle:                   with2(d, call.ipcOpenEventHandle),
		IPCOpenMemHandle:                     with3(d, call.ipcOpenMemHandle),
		LaunchCooperativeKernel:              with10(d, call.launchCooperativeKernel),
		LaunchHostFunc:                       with3(d, call.launchHostFunc),
		LaunchHostFuncV2:                     with4(d, call.launchHostFuncV2),
		LaunchKernel:                         with11(d, call.launchKernel),
		LaunchKernelEx:                       with4(d, call.launchKernelEx),
		LinkAddData:                          with8(d, call.linkAddData),
		LinkComplete:                         with3(d, call.linkComplete),
		LinkCreate:                           with4(d, call.linkCreate),
		LinkDestroy:                          with1(d, call.linkDestroy),
		MemAddressFree:                       with2(d, call.memAddressFree),
		MemAddressReserve:                    with5(d, call.memAddressReserve),
		MemAdvise:                            with4(d, call.memAdvise),
		MemAdviseV1:                          with4(d, call.memAdviseV1),
		MemAlloc:                             with2(d, call.memAlloc),
		MemAllocAsync:                        with3(d, call.memAllocAsync),
		MemAllocFromPoolAsync:                with4(d, call.memAllocFromPoolAsync),
		MemAllocHost:                         with2(d, call.memAllocHost),
		MemAllocManaged:                      with3(d, call.memAllocManaged),
		MemAllocPitch:                        with5(d, call.memAllocPitch),
		MemCreate:                            with4(d, call.memCreate),
		MemDiscardBatchAsync:                 with5(d, call.memDiscardBatchAsync),
		MemExportToShareableHandle:           with4(d, call.memExport),
		MemFree:                              with1(d, call.memFree),
		MemFreeAsync:                         with2(d, call.memFreeAsync),
		MemFreeHost:                          with1(d, call.memFreeHost),
		MemGetAccess:                         with3(d, call.memGetAccess),
		MemGetAddressRange:                   with3(d, call.memGetAddressRange),
		MemGetAllocationGranularity:          with3(d, call.memGetAllocationGranularity),
		MemGetAllocationPropertiesFromHandle: with2(d, call.memGetAllocationProperties),
		MemGetDefaultMemPool:                 with3(d, call.memGetDefaultMemPool),
		MemGetInfo:                           with2(d, call.memGetInfo),
		MemGetMemPool:                        with3(d, call.memGetMemPool),
		MemHostAlloc:                         with3(d, call.memHostAlloc),
		MemHostGetDevicePointer:              with3(d, call.memHostGetDevicePointer),
		MemHostGetFlags:                      with2(d, call.memHostGetFlags),
		MemHostRegister:                      with3(d, call.memHostRegister),
		MemHostUnregister:                    with1(d, call.memHostUnregister),
		MemImportFromShareableHandle:         with3(d, call.memImport),
		MemMap:                               with5(d, call.memMap),
		MemPoolCreate:                        with2(d, call.memPoolCreate),
		MemPoolDestroy:                       with1(d, call.memPoolDestroy),
		MemPoolExportPointer:                 with2(d, call.memPoolExportPointer),
		MemPoolExportToShareableHandle:       with4(d, call.memPoolExport),
		MemPoolGetAccess:                     with3(d, call.memPoolGetAccess),
		MemPoolGetAttribute:                  with3(d, call.memPoolGetAttribute),
		MemPoolImportFromShareableHandle:     with4(d, call.memPoolImport),
		MemPoolImportPointer:                 with3(d, call.memPoolImportPointer),
		MemPoolSetAccess:                     with3(d, call.memPoolSetAccess),
		MemPoolSetAttribute:                  with3(d, call.memPoolSetAttribute),
		MemPoolTrimTo:                        with2(d, call.memPoolTrimTo),
		MemPrefetchAsync:                     with5(d, call.memPrefetchAsync),
		MemPrefetchAsyncV1:                   with4(d, call.memPrefetchAsyncV1),
		MemRangeGetAttribute:                 with5(d, call.memRangeGetAttribute),
		MemRelease:                           with1(d, call.memRelease),
		MemRetainAllocationHandle:            with2(d, call.memRetainAllocationHandle),
		MemSetAccess:                         with4(d, call.memSetAccess),
		MemSetMemPool:                        with3(d, call.memSetMemPool),
		MemUnmap:                             with2(d, call.memUnmap),
		Memcpy:                               with3(d, call.memcpy),
		Memcpy2D:                             with1(d, call.memcpy2D),
		Memcpy2DAsync:                        with2(d, call.memcpy2DAsync),
		Memcpy2DUnaligned:                    with1(d, call.memcpy2D),
		MemcpyAsync:                          with4(d, call.memcpyAsync),
		MemcpyDtoD:                           with3(d, call.memcpyDtoD),
		MemcpyDtoDAsync:                      with4(d, call.memcpyDtoDAsync),
		MemcpyDtoH:                           with3(d, call.memcpyDtoH),
		MemcpyDtoHAsync:                      with4(d, call.memcpyDtoHAsync),
		MemcpyHtoD:                           with3(d, call.memcpyHtoD),
		MemcpyHtoDAsync:                      with4(d, call.memcpyHtoDAsync),
		MemcpyPeerAsync:                      with6(d, call.memcpyPeerAsync),
		MemsetD16:                            with3(d, call.memsetD16),
		MemsetD16Async:                       with4(d, call.memsetD16Async),
		MemsetD32:                            with3(d, call.memsetD32),
		MemsetD32Async:                       with4(d, call.memsetD32Async),
		MemsetD8:                             with3(d, call.memsetD8),
		MemsetD8Async:                        with4(d, call.memsetD8Async),
		ModuleGetFunction:                    with3(d, call.moduleGetFunction),
		ModuleGetGlobal:                      with4(d, call.moduleGetGlobal),
		ModuleLoadData:                       with2(d, call.moduleLoadData),
		ModuleLoadDataEx:                     with5(d, call.moduleLoadDataEx),
		ModuleUnload:                         with1(d, call.moduleUnload),
		OccupancyMaxActiveBlocksPerMultiprocessor:          with4(d, call.occupancyBlocks),
		OccupancyMaxActiveBlocksPerMultiprocessorWithFlags: with5(d, call.occupancyBlocksWithFlags),
		OccupancyMaxActiveClusters:                         with3(d, call.occupancyClusters),
		OccupancyMaxPotentialBlockSize:                     with6(d, call.occupancyBlockSize),
		PointerGetAttribute:                                with3(d, call.pointerGetAttribute),
		PointerGetAttributes:                               with4(d, call.pointerGetAttributes),
		StreamBatchMemOp:                                   with4(d, call.streamBatchMemOp),
		StreamBeginCapture:                                 with2(d, call.streamBeginCapture),
		StreamCreate:                                       with2(d, call.streamCreate),
		StreamCreateWithPriority:                           with3(d, call.streamCreateWithPriority),
		StreamDestroy:                                      with1(d, call.streamDestroy),
		StreamEndCapture:                                   with2(d, call.streamEndCapture),
		StreamGetCaptureInfo:                               with7(d, call.streamGetCaptureInfo),
		StreamGetCaptureInfoV2:                             with6(d, call.streamGetCaptureInfoV2),
		StreamGetCtx:                                       with2(d, call.streamGetCtx),
		StreamGetCtxV2:                                     with3(d, call.streamGetCtxV2),
		StreamGetDevice:                                    with2(d, call.streamGetDevice),
		StreamGetFlags:                                     with2(d, call.streamGetFlags),
		StreamGetID:                                        with2(d, call.streamGetID),
		StreamGetPriority:                                  with2(d, call.streamGetPriority),
		StreamIsCapturing:                                  with2(d, call.streamIsCapturing),
		StreamQuery:                                        with1(d, call.streamQuery),
		StreamSynchronize:                                  with1(d, call.streamSynchronize),
		StreamWaitEvent:                                    with3(d, call.streamWaitEvent),
		StreamWaitValue32:                                  with4(d, call.streamWaitValue32),
		StreamWaitValue64:                                  with4(d, call.streamWaitValue64),
		StreamWriteValue32:                                 with4(d, call.streamWriteValue32),
		StreamWriteValue64:                                 with4(d, call.streamWriteValue64),
		ThreadExchangeStreamCaptureMode:                    with1(d, call.exchangeCaptureMode),
	}
}

func (d *Driver) init(flags uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	valid(flags == 0)
	need(len(d.devices) > 0, cu.ErrNoDevice)
	d.initialized = true
}

// statusName returns a status's C name. For an unknown status it refuses the call, with null as its result.
func statusName(status cu.Result, out **byte) string {
	*given(out) = nil
	name := status.String()
	valid(strings.HasPrefix(name, "CUDA_") && !strings.ContainsAny(name, "( "))
	return name
}
