// The functions of CUDA's driver that we call, by their versioned names. They are declared here so
// that building needs no toolkit.
#pragma once

#include "backend/gpu/drivers/library.h"

namespace rabbet::gpu::cuda {

using Handle = void*;
using Address = uint64_t;

struct KernelNode {
  Handle function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra = nullptr;
  Handle kernel = nullptr, context = nullptr;
};

struct alignas(64) TensorMap {
  uint64_t words[16];
};

struct Edge {
  uint8_t from_port = 0, to_port = 0, type = 0, reserved[5] = {};
};
// The second kernel may start when the first allows it, and waits for its results itself.
constexpr Edge kDependentLaunch{1, 0, 1};

enum DeviceAttribute { kUnits = 16, kMajor = 75, kMinor = 76, kSharedBytes = 97 };
enum FunctionAttribute { kThreadLimit = 0, kDynamicBytes = 8 };
constexpr int kOutOfMemory = 2;

struct Api {
  static constexpr std::string_view kName = "CUDA";
  Library library{{"libcuda.so.1"}, "cuda needs NVIDIA's driver"};

#define RABBET_FIND(name, version, ...) \
  int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>("cu" #name version)
  RABBET_FIND(Init, "", unsigned);
  RABBET_FIND(GetErrorString, "", int, const char**);
  RABBET_FIND(DeviceGetCount, "", int*);
  RABBET_FIND(DeviceGet, "", int*, int);
  RABBET_FIND(DeviceGetName, "", char*, int, int);
  RABBET_FIND(DeviceGetAttribute, "", int*, DeviceAttribute, int);
  RABBET_FIND(DevicePrimaryCtxRetain, "", Handle*, int);
  RABBET_FIND(CtxPushCurrent, "_v2", Handle);
  RABBET_FIND(CtxPopCurrent, "_v2", Handle*);
  RABBET_FIND(MemAlloc, "_v2", void**, size_t);
  RABBET_FIND(MemFree, "_v2", void*);
  RABBET_FIND(MemAllocHost, "_v2", void**, size_t);
  RABBET_FIND(MemFreeHost, "", void*);
  RABBET_FIND(MemcpyAsync, "", Address, Address, size_t, Handle);
  RABBET_FIND(ModuleLoadData, "", Handle*, const void*);
  RABBET_FIND(ModuleUnload, "", Handle);
  RABBET_FIND(ModuleGetFunction, "", Handle*, Handle, const char*);
  RABBET_FIND(FuncGetAttribute, "", int*, FunctionAttribute, Handle);
  RABBET_FIND(FuncSetAttribute, "", Handle, FunctionAttribute, int);
  RABBET_FIND(StreamCreate, "", Handle*, unsigned);
  RABBET_FIND(StreamSynchronize, "", Handle);
  RABBET_FIND(StreamDestroy, "_v2", Handle);
  RABBET_FIND(LaunchKernel, "", Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
              unsigned, Handle, void**, void**);
  RABBET_FIND(EventCreate, "", Handle*, unsigned);
  RABBET_FIND(EventRecord, "", Handle, Handle);
  RABBET_FIND(EventElapsedTime, "", float*, Handle, Handle);
  RABBET_FIND(EventDestroy, "_v2", Handle);
  RABBET_FIND(GraphCreate, "", Handle*, unsigned);
  RABBET_FIND(GraphAddKernelNode, "_v2", Handle*, Handle, const Handle*, size_t, const KernelNode*);
  RABBET_FIND(GraphAddDependencies, "_v2", Handle, const Handle*, const Handle*, const Edge*,
              size_t);
  RABBET_FIND(GraphInstantiateWithFlags, "", Handle*, Handle, uint64_t);
  RABBET_FIND(GraphExecKernelNodeSetParams, "_v2", Handle, Handle, const KernelNode*);
  RABBET_FIND(GraphLaunch, "", Handle, Handle);
  RABBET_FIND(GraphExecDestroy, "", Handle);
  RABBET_FIND(GraphDestroy, "", Handle);
#undef RABBET_FIND
  // Most models run without these.
  using Encode = int(TensorMap*, int type, unsigned rank, Address, const uint64_t* extents,
                     const uint64_t* pitches, const uint32_t* box, const uint32_t* steps,
                     int interleave, int swizzle, int promotion, int fill);
  Encode* TensorMapEncodeTiled = library.find_optional<Encode>("cuTensorMapEncodeTiled");
  using EncodeWindows = int(TensorMap*, int type, unsigned rank, Address, const uint64_t* extents,
                            const uint64_t* pitches, const int* firsts, const int* lasts,
                            uint32_t channels, uint32_t windows, const uint32_t* steps,
                            int interleave, int swizzle, int promotion, int fill);
  EncodeWindows* TensorMapEncodeIm2col =
      library.find_optional<EncodeWindows>("cuTensorMapEncodeIm2col");
  int (*DriverGetVersion)(int*) = library.find_optional<int(int*)>("cuDriverGetVersion");
};

inline const Api& cu() { return Started<Api>::api(); }

inline void check(int status, std::string_view doing) {
  if (status == 0) return;
  const char* text = nullptr;
  cu().GetErrorString(status, &text);
  fail(status == kOutOfMemory ? Error::Kind::limit : Error::Kind::device,
       "CUDA failed while {}: {} (error {})", doing, text ? text : "unknown", status);
}

// Makes a context current for a while, and leaves the thread's own as it was.
class InContext {
 public:
  explicit InContext(Handle context) { check(cu().CtxPushCurrent(context), "entering a context"); }
  InContext(const InContext&) = delete;
  ~InContext() {
    Handle popped = nullptr;
    cu().CtxPopCurrent(&popped);
  }
};

struct Release {
  Handle context = nullptr;
  int (*destroy)(Handle) = nullptr;

  void operator()(Handle handle) const {
    if (Started<Api>::in_parent()) return;
    const bool pushed = cu().CtxPushCurrent(context) == 0;
    destroy(handle);
    if (pushed) cu().CtxPopCurrent(&handle);
  }
};
using Owned = std::unique_ptr<void, Release>;

// Calls a function whose first argument receives a handle, which `release` ends.
template <class Function, class... Args>
Owned create(std::string_view doing, Release release, Function function, Args... args) {
  const InContext current(release.context);
  Handle handle = nullptr;
  check(function(&handle, args...), doing);
  return {handle, release};
}

}  // namespace rabbet::gpu::cuda
