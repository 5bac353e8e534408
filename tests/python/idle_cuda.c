// Stands in for CUDA's driver: one device of compute capability 9.0, which runs nothing.
// The function that IDLE_CUDA_FAILS names fails.
#include <stdlib.h>
#include <string.h>

static int status(const char* function) {
  const char* failing = getenv("IDLE_CUDA_FAILS");
  return failing && strcmp(failing, function) == 0 ? 999 : 0;
}

#define IDLE(name) \
  int cu##name(void) { return status(__func__); }
#define GIVES(name, number)   \
  int cu##name(int* result) { \
    *result = number;         \
    return status(__func__);  \
  }
#define ALLOCATES(name)                       \
  int cu##name(void** result, size_t bytes) { \
    *result = calloc(bytes, 1);               \
    return status(__func__);                  \
  }

GIVES(DeviceGetCount, 1)
GIVES(FuncGetAttribute, 1024)
ALLOCATES(MemAlloc_v2)
ALLOCATES(MemAllocHost_v2)
IDLE(Init)
IDLE(GetErrorString)
IDLE(DeviceGet)
IDLE(DeviceGetName)
IDLE(DevicePrimaryCtxRetain)
IDLE(CtxPushCurrent_v2)
IDLE(CtxPopCurrent_v2)
IDLE(MemFree_v2)
IDLE(MemFreeHost)
IDLE(MemcpyAsync)
IDLE(ModuleLoadData)
IDLE(ModuleUnload)
IDLE(ModuleGetFunction)
IDLE(FuncSetAttribute)
IDLE(StreamCreate)
IDLE(StreamSynchronize)
IDLE(StreamDestroy_v2)
IDLE(LaunchKernel)
IDLE(EventCreate)
IDLE(EventRecord)
IDLE(EventElapsedTime)
IDLE(EventDestroy_v2)
IDLE(GraphCreate)
IDLE(GraphAddKernelNode_v2)
IDLE(GraphAddDependencies_v2)
IDLE(GraphInstantiateWithFlags)
IDLE(GraphExecKernelNodeSetParams_v2)
IDLE(GraphLaunch)
IDLE(GraphExecDestroy)
IDLE(GraphDestroy)

int cuDeviceGetAttribute(int* result, int attribute) {
  enum { kUnits = 16, kMajor = 75, kSharedBytes = 97 };
  *result = attribute == kUnits         ? 132
            : attribute == kMajor       ? 9
            : attribute == kSharedBytes ? 227 << 10
                                        : 0;
  return 0;
}

// NVRTC asks for the driver's private tables, and does without them.
int cuGetExportTable(void) { return 1; }
