// Errors and tensors.
#include <algorithm>
#include <cstdio>

#include "c/handles.h"

namespace rabbet::c {
namespace {

// Of a fixed size, so that keeping a message cannot fail.
thread_local std::array<char, 4096> last_error;

rabbet_status remember(rabbet_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

static_assert(RABBET_F4E2M1 + 1 == kDTypeCount);
static_assert(RABBET_ERROR_CANCELLED == static_cast<int>(Error::Kind::cancelled) + 1);

}  // namespace

rabbet_status failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return remember(static_cast<rabbet_status>(static_cast<int>(error.kind()) + 1), error.what());
  } catch (const std::exception& error) {
    return remember(RABBET_ERROR_OTHER, error.what());
  } catch (...) {
    return remember(RABBET_ERROR_OTHER, "an unknown exception");
  }
}

TensorType checked_type(rabbet_dtype dtype, const int64_t* shape, size_t rank) {
  if (static_cast<unsigned>(dtype) >= kDTypeCount) {
    fail(Error::Kind::argument, "unknown element type {}", static_cast<int>(dtype));
  }
  if (rank > 0) given(shape, "shape");
  Shape extents(shape, shape + rank);
  if (std::any_of(extents.begin(), extents.end(), [](int64_t extent) { return extent < 0; })) {
    fail(Error::Kind::argument, "the shape {} has a negative extent", text(extents));
  }
  return {static_cast<DType>(dtype), std::move(extents)};
}

}  // namespace rabbet::c

using namespace rabbet;
using namespace rabbet::c;

const char* rabbet_version() { return version(); }

const char* rabbet_last_error() { return last_error.data(); }

rabbet_status rabbet_tensor_create(rabbet_dtype dtype, const int64_t* shape, size_t rank,
                                   void* data, rabbet_tensor** tensor) {
  return make_tensor(tensor, [&] {
    const auto [type, extents] = checked_type(dtype, shape, rank);
    return data ? Tensor(type, extents, data) : Tensor(type, extents);
  });
}

void rabbet_tensor_destroy(rabbet_tensor* tensor) { delete reinterpret_cast<Tensor*>(tensor); }

rabbet_dtype rabbet_tensor_dtype(const rabbet_tensor* tensor) {
  return static_cast<rabbet_dtype>(unwrap(tensor).dtype());
}

size_t rabbet_tensor_rank(const rabbet_tensor* tensor) { return unwrap(tensor).shape().size(); }

const int64_t* rabbet_tensor_shape(const rabbet_tensor* tensor) {
  return unwrap(tensor).shape().data();
}

size_t rabbet_tensor_bytes(const rabbet_tensor* tensor) { return unwrap(tensor).bytes(); }

void* rabbet_tensor_data(const rabbet_tensor* tensor) { return unwrap(tensor).data(); }
