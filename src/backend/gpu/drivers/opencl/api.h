// The OpenCL 1.2 functions that we call.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "backend/gpu/drivers/library.h"

namespace rabbet::gpu::opencl {

struct Api {
  static constexpr std::string_view kName = "OpenCL";
  Library library{{"libOpenCL.so.1", "libOpenCL.so"}, "opencl needs an OpenCL driver"};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define RABBET_FIND(name) decltype(&cl##name) name = library.find<decltype(cl##name)>("cl" #name)
  RABBET_FIND(BuildProgram);
  RABBET_FIND(CreateBuffer);
  RABBET_FIND(CreateCommandQueue);
  RABBET_FIND(CreateContext);
  RABBET_FIND(CreateKernel);
  RABBET_FIND(CreateProgramWithBinary);
  RABBET_FIND(CreateProgramWithSource);
  RABBET_FIND(EnqueueCopyBuffer);
  RABBET_FIND(EnqueueMapBuffer);
  RABBET_FIND(EnqueueNDRangeKernel);
  RABBET_FIND(EnqueueReadBuffer);
  RABBET_FIND(EnqueueUnmapMemObject);
  RABBET_FIND(EnqueueWriteBuffer);
  RABBET_FIND(Finish);
  RABBET_FIND(GetDeviceIDs);
  RABBET_FIND(GetDeviceInfo);
  RABBET_FIND(GetEventProfilingInfo);
  RABBET_FIND(GetKernelWorkGroupInfo);
  RABBET_FIND(GetPlatformIDs);
  RABBET_FIND(GetProgramBuildInfo);
  RABBET_FIND(GetProgramInfo);
  RABBET_FIND(ReleaseCommandQueue);
  RABBET_FIND(ReleaseContext);
  RABBET_FIND(ReleaseEvent);
  RABBET_FIND(ReleaseKernel);
  RABBET_FIND(ReleaseMemObject);
  RABBET_FIND(ReleaseProgram);
  RABBET_FIND(SetKernelArg);
#undef RABBET_FIND
};

inline const Api& cl() { return Started<Api>::api(); }

inline void check(cl_int status, std::string_view doing) {
  if (status == CL_SUCCESS) return;
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY) {
    fail(Error::Kind::limit, "OpenCL ran out of memory while {}", doing);
  }
  fail(Error::Kind::device, "OpenCL failed while {}: error {}{}", doing, status,
       status == CL_OUT_OF_RESOURCES ? " (out of resources, or the device was lost)" : "");
}

struct Release {
  template <class Handle>
  void operator()(Handle handle) const {
    if (!Started<Api>::in_parent()) release(handle);
  }

  static void release(cl_command_queue queue) { cl().ReleaseCommandQueue(queue); }
  static void release(cl_context context) { cl().ReleaseContext(context); }
  static void release(cl_event event) { cl().ReleaseEvent(event); }
  static void release(cl_kernel kernel) { cl().ReleaseKernel(kernel); }
  static void release(cl_mem memory) { cl().ReleaseMemObject(memory); }
  static void release(cl_program program) { cl().ReleaseProgram(program); }
};
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

// Calls a function whose last argument receives its status.
template <class Function, class... Args>
auto create(std::string_view doing, Function function, Args... args) {
  cl_int status = CL_SUCCESS;
  const auto made = function(args..., &status);
  check(status, doing);
  return made;
}

// Calls one of the functions that give a text and its size.
template <class Function, class... Args>
std::string text_of(Function function, Args... args) {
  size_t size = 0;
  check(function(args..., 0, nullptr, &size), "reading a property");
  std::string text(size, '\0');
  check(function(args..., size, text.data(), nullptr), "reading a property");
  return text.substr(0, text.find('\0'));
}

}  // namespace rabbet::gpu::opencl
