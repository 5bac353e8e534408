// Plain text as an input of strings.
#pragma once

#include "io/messages.h"

namespace rabbet::cli {

bool takes_strings(const TensorInfo& info);
// Along the input's first free axis, unless it has a fixed shape of that size.
Tensor strings_input(std::vector<std::string> strings, const TensorInfo& info);
// A string for each line, or all of the text if the input holds only one string.
Tensor text_input(std::string_view text, const TensorInfo& info, Notes& notes);

}  // namespace rabbet::cli
