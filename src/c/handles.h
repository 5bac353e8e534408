// What the C interface's handles stand for, and how exceptions become statuses.
#pragma once

#include <rabbet/rabbet.h>

#include <rabbet/language.hpp>

#include "base/dtype.h"
#include "runtime/model.h"

// NOLINTBEGIN(readability-identifier-naming): the C interface names these.
struct rabbet_options : rabbet::LanguageOptions {};
struct rabbet_model : rabbet::Model {
  using Model::Model;
};
// NOLINTEND(readability-identifier-naming)

namespace rabbet::c {

// Tensors and their descriptions are also lent from inside C++ objects, so they are not wrapped.
inline const Tensor& unwrap(const rabbet_tensor* tensor) {
  return *reinterpret_cast<const Tensor*>(tensor);
}
inline rabbet_tensor* wrap(const Tensor* tensor) {
  return reinterpret_cast<rabbet_tensor*>(const_cast<Tensor*>(tensor));
}

template <class T>
T* given(T* pointer, const char* name) {
  if (!pointer) fail(Error::Kind::argument, "'{}' is NULL", name);
  return pointer;
}

TensorType checked_type(rabbet_dtype dtype, const int64_t* shape, size_t rank);

// `more` follow `infos`. Null past the last.
const rabbet_info* info_at(std::span<const TensorInfo> infos, std::span<const TensorInfo> more,
                           size_t index);

// The caller's arrays. Inputs that are NULL are left out.
Tensors by_name(std::span<const TensorInfo> required, std::span<const TensorInfo> optional,
                rabbet_tensor* const* inputs, size_t count);
Tensors by_name(const rabbet_model* model, rabbet_tensor* const* inputs, size_t count);
Shapes by_name(const rabbet_named_shape* shapes, size_t count);

// Null if there is no such key.
const char* text_at(const std::map<std::string, std::string>& texts, const char* key);
// A copy, for rabbet_text_destroy.
char* new_text(std::string_view text);

// Keeps the text of the exception that is being handled for rabbet_last_error.
rabbet_status failure() noexcept;

template <class Work>
rabbet_status status_of(const Work& work) noexcept {
  try {
    guarded(work);
    return RABBET_OK;
  } catch (...) {
    return failure();
  }
}

template <class Make>
rabbet_status make_tensor(rabbet_tensor** tensor, const Make& make) {
  return status_of([&] {
    given(tensor, "tensor");
    *tensor = wrap(new Tensor(make()));
  });
}

}  // namespace rabbet::c
