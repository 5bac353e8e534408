// Stands in for CUDA's driver: one device of compute capability 9.0, which holds and copies memory
// but runs nothing. With -DCOMPILER it stands in for NVRTC too.
#include <stdlib.h>
#include <string.h>

#ifndef MAJOR
#define MAJOR 9
#endif

// Set by the test.
int major = MAJOR, driver_version = 13000;
// A copy of one float that another library has put on a stream. It is made when someone waits.
struct {
  void* stream;
  float *to, value;
} pending;

#define IDLE(name) \
  int name(void) { return 0; }
#define GIVES(name, type, number) \
  int name(type* result) { return *result = (type)(number), 0; }
#define MAKES(name) GIVES(name, size_t, 1)
#define ALLOCATES(name) \
  int name(void** result, size_t bytes) { return !(*result = calloc(bytes, 1)); }
#define FREES(name) \
  int name(void* memory) { return free(memory), 0; }

GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDriverGetVersion, int, driver_version)
GIVES(cuFuncGetAttribute, int, 1024)
ALLOCATES(cuMemAlloc_v2)
ALLOCATES(cuMemAllocHost_v2)
FREES(cuMemFree_v2)
FREES(cuMemFreeHost)
MAKES(cuDevicePrimaryCtxRetain)
MAKES(cuEventCreate)
MAKES(cuGraphCreate)
MAKES(cuGraphInstantiateWithFlags)
MAKES(cuModuleLoadData)
MAKES(cuStreamCreate)
IDLE(cuInit)
IDLE(cuGetErrorString)
IDLE(cuDeviceGet)
IDLE(cuDeviceGetName)
IDLE(cuCtxPushCurrent_v2)
IDLE(cuCtxPopCurrent_v2)
IDLE(cuModuleUnload)
IDLE(cuModuleGetFunction)
IDLE(cuStreamDestroy_v2)
IDLE(cuLaunchKernel)
IDLE(cuEventRecord)
IDLE(cuEventElapsedTime)
IDLE(cuEventDestroy_v2)
IDLE(cuGraphAddKernelNode_v2)
IDLE(cuGraphAddDependencies_v2)
IDLE(cuGraphExecKernelNodeSetParams_v2)
IDLE(cuGraphLaunch)
IDLE(cuTensorMapEncodeTiled)
IDLE(cuTensorMapEncodeIm2col)
IDLE(cuGraphExecDestroy)
IDLE(cuGraphDestroy)

int cuStreamSynchronize(void* stream) {
  if (pending.to && stream == pending.stream) *pending.to = pending.value, pending.to = NULL;
  return 0;
}
int cuCtxSynchronize(void) { return cuStreamSynchronize(pending.stream); }

int cuMemcpyAsync(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }

static int shared_bytes(void) { return (major == 8 ? 163 : major == 9 ? 227 : 99) << 10; }

int cuFuncSetAttribute(void* function, int attribute, int bytes) { return bytes > shared_bytes(); }

int cuDeviceGetAttribute(int* result, int attribute) {
  enum { kUnits = 16, kMajor = 75, kSharedBytes = 97 };
  *result = attribute == kUnits         ? 132
            : attribute == kMajor       ? major
            : attribute == kSharedBytes ? shared_bytes()
                                        : 0;
  return 0;
}

// NVRTC asks for the driver's private tables, and does without them.
int cuGetExportTable(void) { return 1; }

#ifdef COMPILER
MAKES(nvrtcCreateProgram)
GIVES(nvrtcVersion, int, 13)
GIVES(nvrtcGetNumSupportedArchs, int, 1)
GIVES(nvrtcGetSupportedArchs, int, 90)
IDLE(nvrtcCompileProgram)
IDLE(nvrtcGetProgramLogSize)
IDLE(nvrtcGetProgramLog)
IDLE(nvrtcGetCUBINSize)
IDLE(nvrtcGetCUBIN)
IDLE(nvrtcDestroyProgram)
#endif
