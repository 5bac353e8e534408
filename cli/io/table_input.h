// A CSV file's columns as a model's inputs.
#pragma once

#include "io/messages.h"
#include "io/table_options.h"

namespace rabbet::cli {

struct Table {
  int64_t rows = 0;
  std::vector<Tensor> tensors;  // One for each input.
};

// There is at least one input. Errors about the text begin with `file` and the line.
Table read_table(std::string_view file, std::string_view text, std::span<const TensorInfo> inputs,
                 const TableOptions& options, Notes& notes);

}  // namespace rabbet::cli
