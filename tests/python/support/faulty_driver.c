// Stands in front of a driver, counts what is held of it, and fails one chosen call.
// Built with -DOPENCL or -DCUDA, and loaded with RTLD_GLOBAL after the libraries that it wraps.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

// Set by the test.
void* libraries[2];
atomic_int countdown;  // The call that takes this to zero fails;
int failure;           // with this status;
int lost;              // and, if this is set, so do all later ones until `failed` is cleared.
int is_gpu;            // An OpenCL device says that it is one.
int local_units;       // It has so many units, each with local memory of its own.
int lacks;             // It has no compiler (1), no 64-bit integers (2), or OpenCL C 1.1 (3).
int pocl;              // It says that it is this major version of PoCL.
atomic_int stalled;    // NVRTC does not return while this is set.
// Read by the test.
const char* _Atomic failed;
atomic_int held;
atomic_long transfers, compilations;
long grids, tiles;  // Digests of a graph's groups, and of their threads and local memory.

// Every argument of every function is an integer or a pointer.
#define WORDS \
  long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l
#define PASSED a, b, c, d, e, f, g, h, i, j, k, l

static long real(const char* name, WORDS) {
  void* function = dlsym(libraries[0], name);
  return ((long (*)(WORDS))(function ? function : dlsym(libraries[1], name)))(PASSED);
}

static int fails(const char* name) {
  if (--countdown == 0) failed = name;
  return failed == name && countdown == 0 || (lost && failed);
}

#define CALLS(name, then)                        \
  int name(WORDS) {                              \
    if (fails(#name)) return failure;            \
    const int status = (int)real(#name, PASSED); \
    if (status == 0) then;                       \
    return status;                               \
  }
#define PLAIN(name) CALLS(name, {})
#define CREATES(name) CALLS(name, ++held)
#define RELEASES(name) \
  int name(WORDS) { return --held, (int)real(#name, PASSED); }
// After a wait that fails, nothing runs any more.
#define WAITS(name)                              \
  int name(WORDS) {                              \
    const int status = (int)real(#name, PASSED); \
    return fails(#name) ? failure : status;      \
  }

#ifdef OPENCL
#define GIVES(name, status, count)                         \
  long name(WORDS) {                                       \
    if (fails(#name)) return *(int*)(status) = failure, 0; \
    return held += (count), real(#name, PASSED);           \
  }

static void disguise(int property, char* value) {
  enum { kType = 0x1000, kCompiler = 0x1028, kProfile = 0x102E, kLanguage = 0x103D };
  enum { kDriver = 0x102D, kVersion = 0x102F, kUnits = 0x1002, kLocalType = 0x1022 };
  if (!value) return;
  if (pocl && property == kDriver) memcpy(value, (char[]){(char)('0' + pocl), '.'}, 2);
  if (pocl && property == kVersion) strcpy(value, "PoCL");
  if (is_gpu && property == kType) *(long*)value = 4;
  if (local_units && property == kUnits) *(int*)value = local_units;
  if (local_units && property == kLocalType) *(int*)value = 1;
  if (lacks == 1 && property == kCompiler) *(int*)value = 0;
  if (lacks == 2 && property == kProfile) strcpy(value, "EMBEDDED");
  if (lacks == 3 && property == kLanguage) strcpy(value, "OpenCL C 1.1");
}

GIVES(clCreateBuffer, e, 1)
GIVES(clCreateCommandQueue, d, 1)
GIVES(clCreateContext, f, 1)
GIVES(clCreateKernel, c, 1)
GIVES(clCreateProgramWithBinary, g, 1)
GIVES(clCreateProgramWithSource, e, (++compilations, 1))
GIVES(clEnqueueMapBuffer, j, 0)
CALLS(clEnqueueNDRangeKernel, held += i != 0)
CALLS(clEnqueueReadBuffer, ++transfers)
CALLS(clEnqueueWriteBuffer, ++transfers)
CALLS(clGetDeviceInfo, disguise((int)b, (char*)d))
PLAIN(clBuildProgram)
PLAIN(clEnqueueCopyBuffer)
PLAIN(clEnqueueUnmapMemObject)
PLAIN(clGetDeviceIDs)
PLAIN(clGetEventProfilingInfo)
PLAIN(clGetKernelWorkGroupInfo)
PLAIN(clGetPlatformIDs)
PLAIN(clGetProgramBuildInfo)
PLAIN(clGetProgramInfo)
PLAIN(clSetKernelArg)
RELEASES(clReleaseCommandQueue)
RELEASES(clReleaseContext)
RELEASES(clReleaseEvent)
RELEASES(clReleaseKernel)
RELEASES(clReleaseMemObject)
RELEASES(clReleaseProgram)
WAITS(clFinish)
#endif

#ifdef CUDA
static void note_node(const unsigned* node) {
  enum { kGroups = 2, kThreads = 5, kSharedBytes = 8, kPrime = 1000003 };
  grids = (grids * kPrime + node[kGroups]) % INT_MAX;
  tiles = ((tiles * kPrime + node[kThreads]) % INT_MAX * kPrime + node[kSharedBytes]) % INT_MAX;
}

static void note_compilation(void) {
  ++compilations;
  while (stalled) usleep(1000);
}

CALLS(cuGraphAddKernelNode_v2, note_node((const unsigned*)e))
CALLS(cuMemcpyAsync, ++transfers)
CALLS(nvrtcCompileProgram, note_compilation())
CREATES(cuDevicePrimaryCtxRetain)
CREATES(cuEventCreate)
CREATES(cuGraphCreate)
CREATES(cuGraphInstantiateWithFlags)
CREATES(cuMemAllocHost_v2)
CREATES(cuMemAlloc_v2)
CREATES(cuModuleLoadData)
CREATES(cuStreamCreate)
CREATES(nvrtcCreateProgram)
PLAIN(cuCtxPushCurrent_v2)
PLAIN(cuDeviceGet)
PLAIN(cuDeviceGetAttribute)
PLAIN(cuDeviceGetCount)
PLAIN(cuDeviceGetName)
PLAIN(cuDriverGetVersion)
PLAIN(cuEventElapsedTime)
PLAIN(cuEventRecord)
PLAIN(cuFuncGetAttribute)
PLAIN(cuFuncSetAttribute)
PLAIN(cuGraphAddDependencies_v2)
PLAIN(cuGraphExecKernelNodeSetParams_v2)
PLAIN(cuGraphLaunch)
PLAIN(cuTensorMapEncodeTiled)
PLAIN(cuTensorMapEncodeIm2col)
PLAIN(cuInit)
PLAIN(cuLaunchKernel)
PLAIN(cuModuleGetFunction)
PLAIN(nvrtcGetCUBIN)
PLAIN(nvrtcGetCUBINSize)
PLAIN(nvrtcGetNumSupportedArchs)
PLAIN(nvrtcGetProgramLog)
PLAIN(nvrtcGetProgramLogSize)
PLAIN(nvrtcGetSupportedArchs)
PLAIN(nvrtcVersion)
RELEASES(cuEventDestroy_v2)
RELEASES(cuGraphDestroy)
RELEASES(cuGraphExecDestroy)
RELEASES(cuMemFreeHost)
RELEASES(cuMemFree_v2)
RELEASES(cuModuleUnload)
RELEASES(cuStreamDestroy_v2)
RELEASES(nvrtcDestroyProgram)
WAITS(cuStreamSynchronize)
#endif
