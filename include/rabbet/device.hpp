// Tensors that a GPU backend reads and writes where they lie. A `device` is "opencl[:N]" or
// "cuda[:N]"; any model on that device takes its tensors as inputs and outputs.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet {

/// Fails unless models can run on the device, and says what it lacks. It starts that device's
/// driver alone, and takes none of its memory.
RABBET_EXPORT void check_device(std::string_view device);

/// A copy of a host tensor in the device's own memory.
RABBET_EXPORT Tensor upload(std::string_view device, const Tensor& host);

/// A copy of a device's tensor in new host memory. A host tensor comes back as it is.
RABBET_EXPORT Tensor download(const Tensor& tensor);

/// New memory, not initialised, of the kind that the device shares best with the host.
RABBET_EXPORT Tensor allocate_shared(std::string_view device, DType dtype, Shape shape);

/// Lends a host tensor's memory to the device; from then on, touch it only under a Mapping.
/// Memory that the device cannot borrow (on CUDA, or at an address that is no multiple of 16)
/// comes back as it is, and each run copies it. Imports must be the same or not overlap.
RABBET_EXPORT Tensor import_host(std::string_view device, const Tensor& host);

/// Memory from another CUDA library, which `owner`, or else the caller, keeps alive. A run waits
/// for the work on the legacy default stream, and has finished when it returns.
RABBET_EXPORT Tensor import_cuda(std::string_view device, DType dtype, Shape shape, void* address,
                                 std::shared_ptr<const void> owner = {});

/// Waits for the work on a CUDA stream of another library; with a null one, for all the work on
/// the device.
RABBET_EXPORT void synchronize_cuda(std::string_view device, void* stream = nullptr);

/// Where a tensor's elements lie, for handing them to another library.
struct Location {
  std::string device;       ///< "cpu", "opencl:N" or "cuda:N".
  void* address = nullptr;  ///< Null on OpenCL.
};
RABBET_EXPORT Location locate(const Tensor& tensor);

/// Gives the host a tensor's elements to read and write, for as long as it lives. Meanwhile a run
/// refuses the tensor.
class RABBET_EXPORT Mapping {
 public:
  explicit Mapping(Tensor tensor);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  const Tensor& host() const noexcept { return host_; }
  /// Ends the mapping early. Unlike the destructor, it reports a failure.
  void unmap();

 private:
  Tensor tensor_, host_;
  bool copied_ = false;
};

}  // namespace rabbet
