// Errors and tensors.
#include <algorithm>
#include <array>
#include <cstdio>

#include "base/enum_table.h"
#include "c/handles.h"

namespace rabbet::c {
namespace {

// Of a fixed size, so that keeping a message cannot fail.
constexpr size_t kMostMessageBytes = 4096;
thread_local std::array<char, kMostMessageBytes> last_error;

rabbet_status remember(rabbet_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

rabbet_status to_status(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::model:
      return RABBET_ERROR_MODEL;
    case Error::Kind::unsupported:
      return RABBET_ERROR_UNSUPPORTED;
    case Error::Kind::argument:
      return RABBET_ERROR_ARGUMENT;
    case Error::Kind::file:
      return RABBET_ERROR_FILE;
    case Error::Kind::device:
      return RABBET_ERROR_DEVICE;
    case Error::Kind::limit:
      return RABBET_ERROR_LIMIT;
    case Error::Kind::cancelled:
      return RABBET_ERROR_CANCELLED;
  }
  return RABBET_ERROR_OTHER;
}

struct DTypeInC {
  DType dtype;
  rabbet_dtype in_c;
};

constexpr auto kDTypesInC =
    enum_table<kDTypeCount>(&DTypeInC::dtype, {
                                                  {DType::f32, RABBET_F32},
                                                  {DType::f16, RABBET_F16},
                                                  {DType::bf16, RABBET_BF16},
                                                  {DType::f64, RABBET_F64},
                                                  {DType::i8, RABBET_I8},
                                                  {DType::u8, RABBET_U8},
                                                  {DType::i16, RABBET_I16},
                                                  {DType::u16, RABBET_U16},
                                                  {DType::i32, RABBET_I32},
                                                  {DType::u32, RABBET_U32},
                                                  {DType::i64, RABBET_I64},
                                                  {DType::u64, RABBET_U64},
                                                  {DType::boolean, RABBET_BOOL},
                                                  {DType::i4, RABBET_I4},
                                                  {DType::u4, RABBET_U4},
                                                  {DType::i2, RABBET_I2},
                                                  {DType::u2, RABBET_U2},
                                                  {DType::f8e4m3fn, RABBET_F8E4M3FN},
                                                  {DType::f8e4m3fnuz, RABBET_F8E4M3FNUZ},
                                                  {DType::f8e5m2, RABBET_F8E5M2},
                                                  {DType::f8e5m2fnuz, RABBET_F8E5M2FNUZ},
                                                  {DType::f8e8m0, RABBET_F8E8M0},
                                                  {DType::f4e2m1, RABBET_F4E2M1},
                                              });
static_assert(std::ranges::all_of(kDTypesInC,
                                  [](const DTypeInC& row) {
                                    return static_cast<int>(row.dtype) == row.in_c;
                                  }),
              "the C interface casts between the two enums");

}  // namespace

rabbet_status failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return remember(to_status(error.kind()), error.what());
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
