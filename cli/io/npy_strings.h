// NumPy's strings: all of one width, padded with zeros, in UTF-32 ("<U5") or as bytes ("|S5").
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

// The bytes of an element, or 0 if `descr` is no such type.
size_t padded_width(std::string_view descr);
Tensor unpadded_strings(std::string_view data, std::string_view descr, const Shape& shape);

struct PaddedStrings {
  std::string descr, data;
};

// As bytes only if some string is not UTF-8.
PaddedStrings padded_strings(std::span<const std::string> strings);

}  // namespace rabbet::cli
