#include "io/element_texts.h"

#include <fmt/core.h>

#include <cmath>

#include "io/tensor_numbers.h"

namespace rabbet::cli {

ElementTexts::ElementTexts(Tensor array) : array_(std::move(array)) {
  if (array_.holds_numbers()) numbers_ = to_numbers(array_);
}

std::string ElementTexts::operator[](size_t index) const {
  switch (array_.dtype()) {
    case DType::string:
      return array_.as<std::string>()[index];
    case DType::boolean:
      return numbers_[index] != 0 ? "true" : "false";
    case DType::i64:
      return std::to_string(array_.as<int64_t>()[index]);
    case DType::u64:
      return std::to_string(array_.as<uint64_t>()[index]);
    default:
      // The sign of a NaN means nothing, and would make it look like a formula.
      return std::isnan(numbers_[index]) ? "nan" : fmt::format("{}", numbers_[index]);
  }
}

}  // namespace rabbet::cli
