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
    enum_table<kPublicDTypeCount>(&DTypeInC::dtype, {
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
                                                        {DType::string, RABBET_STRING},
                                                    });
static_assert(std::ranges::all_of(kDTypesInC,
                                  [](const DTypeInC& row) {
                                    return static_cast<int>(row.dtype) == row.in_c;
                                  }),
              "the C interface casts between the two enums");
static_assert(static_cast<int>(Tensor::Kind::sequence) == RABBET_SEQUENCE &&
              static_cast<int>(Tensor::Kind::map) == RABBET_MAP &&
              static_cast<int>(Tensor::Kind::maps) == RABBET_MAPS);

std::span<std::string> strings_in(const rabbet_tensor* tensor) {
  const Tensor& held = unwrap(tensor);
  if (held.dtype() != DType::string || held.data() == nullptr) return {};
  return held.as<std::string>();
}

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
  if (static_cast<unsigned>(dtype) >= kPublicDTypeCount) {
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
    if (data && type == DType::string)
      fail(Error::Kind::argument,
           "strings are set with rabbet_tensor_set_string: `data` must be NULL");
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

size_t rabbet_tensor_bytes(const rabbet_tensor* tensor) {
  return unwrap(tensor).holds_numbers() ? unwrap(tensor).bytes() : 0;
}

void* rabbet_tensor_data(const rabbet_tensor* tensor) {
  return unwrap(tensor).holds_numbers() ? unwrap(tensor).data() : nullptr;
}

rabbet_status rabbet_tensor_set_string(const rabbet_tensor* tensor, size_t index, const char* text,
                                       size_t size) {
  return status_of([&] {
    const std::span strings = strings_in(given(tensor, "tensor"));
    if (index >= strings.size())
      fail(Error::Kind::argument, "there is no string {}: the tensor holds {}", index,
           strings.size());
    strings[index].assign(size > 0 ? given(text, "text") : "", size);
  });
}

const char* rabbet_tensor_string(const rabbet_tensor* tensor, size_t index, size_t* size) {
  const std::span strings = strings_in(tensor);
  if (size) *size = index < strings.size() ? strings[index].size() : 0;
  return index < strings.size() ? strings[index].c_str() : nullptr;
}

rabbet_status rabbet_tensor_create_sequence(rabbet_dtype dtype, rabbet_tensor* const* elements,
                                            size_t count, rabbet_tensor** tensor) {
  return make_tensor(tensor, [&] {
    std::vector<Tensor> items(count);
    for (size_t i = 0; i < count; ++i)
      items[i] = unwrap(given(given(elements, "elements")[i], "an element"));
    return Tensor::sequence(checked_type(dtype, nullptr, 0).dtype, std::move(items));
  });
}

rabbet_status rabbet_tensor_create_map(const rabbet_tensor* keys, const rabbet_tensor* values,
                                       rabbet_tensor** tensor) {
  return make_tensor(tensor, [&] {
    return Tensor::map(unwrap(given(keys, "keys")), unwrap(given(values, "values")));
  });
}

rabbet_kind rabbet_tensor_kind(const rabbet_tensor* tensor) {
  return static_cast<rabbet_kind>(unwrap(tensor).kind());
}

size_t rabbet_tensor_item_count(const rabbet_tensor* tensor) {
  return unwrap(tensor).items().size();
}

const rabbet_tensor* rabbet_tensor_item(const rabbet_tensor* tensor, size_t index) {
  const std::span items = unwrap(tensor).items();
  return index < items.size() ? wrap(&items[index]) : nullptr;
}
