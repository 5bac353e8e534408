// A model's outputs as a CSV file.
#pragma once

#include <optional>

#include "io/messages.h"

namespace rabbet::cli {

// Without `rows`, the first output decides how many there are.
std::string write_table(std::span<const Tensor> outputs, std::span<const TensorInfo> infos,
                        std::optional<int64_t> rows, char separator, Notes& notes);

}  // namespace rabbet::cli
