// Tensors on a GPU.
#include <rabbet/device.hpp>

#include "c/handles.h"

using namespace rabbet;
using namespace rabbet::c;

struct rabbet_mapping : Mapping {  // NOLINT(readability-identifier-naming)
  using Mapping::Mapping;
};

rabbet_status rabbet_tensor_upload(const char* device, const rabbet_tensor* host,
                                   rabbet_tensor** tensor) {
  return make_tensor(tensor,
                     [&] { return upload(given(device, "device"), unwrap(given(host, "host"))); });
}

rabbet_status rabbet_tensor_import(const char* device, const rabbet_tensor* host,
                                   rabbet_tensor** tensor) {
  return make_tensor(
      tensor, [&] { return import_host(given(device, "device"), unwrap(given(host, "host"))); });
}

rabbet_status rabbet_tensor_create_shared(const char* device, rabbet_dtype dtype,
                                          const int64_t* shape, size_t rank,
                                          rabbet_tensor** tensor) {
  return make_tensor(tensor, [&] {
    const TensorType type = checked_type(dtype, shape, rank);
    return allocate_shared(given(device, "device"), type.dtype, type.shape);
  });
}

rabbet_status rabbet_tensor_map(const rabbet_tensor* tensor, rabbet_mapping** mapping,
                                void** data) {
  return status_of([&] {
    given(mapping, "mapping");
    given(data, "data");
    *mapping = new rabbet_mapping(unwrap(given(tensor, "tensor")));
    *data = (*mapping)->host().data();
  });
}

rabbet_status rabbet_tensor_unmap(rabbet_mapping* mapping) {
  const std::unique_ptr<rabbet_mapping> owned(mapping);
  return status_of([&] { given(mapping, "mapping")->unmap(); });
}
