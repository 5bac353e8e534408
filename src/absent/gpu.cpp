// Stands for backend/gpu in a build without it.
#include "backend/gpu/gpu.h"

#include <rabbet/device.hpp>

#include "base/error.h"

namespace rabbet {
namespace {

[[noreturn]] void absent(std::string_view name) {
  fail(Error::Kind::device, "this build has no backend '{}' (RABBET_GPU is off)", name);
}

}  // namespace

bool is_gpu_name(std::string_view name) {
  return name.starts_with("opencl") || name.starts_with("cuda");
}
std::unique_ptr<Backend> make_gpu_backend(std::string_view name, const BackendOptions&) {
  absent(name);
}
std::vector<std::pair<std::string, std::string>> gpu_devices() { return {}; }

std::string best_gpu() { return {}; }
Tensor allocate_on_gpu(std::string_view name, const Type&) { absent(name); }
void transfer(const Tensor&, const Tensor&) { absent("opencl"); }

void check_device(std::string_view device) { absent(device); }
void synchronize_cuda(std::string_view device, void*) { absent(device); }
Tensor upload(std::string_view device, const Tensor&) { absent(device); }
Tensor allocate_shared(std::string_view device, DType, Shape) { absent(device); }
Tensor import_host(std::string_view device, const Tensor&) { absent(device); }
Tensor import_cuda(std::string_view device, DType, Shape, void*, std::shared_ptr<const void>) {
  absent(device);
}

// Every tensor is in host memory.
Tensor download(const Tensor& tensor) { return tensor; }
Location locate(const Tensor& tensor) { return {"cpu", tensor.data()}; }
Mapping::Mapping(Tensor tensor) : host_(std::move(tensor)) {}
Mapping::~Mapping() { unmap(); }
void Mapping::unmap() { host_ = {}; }

}  // namespace rabbet
