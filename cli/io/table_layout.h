// Finds a table's separator and header, and the columns that feed each input.
#pragma once

#include "io/csv.h"
#include "io/table_options.h"

namespace rabbet::cli {

struct TableColumn {
  size_t position;
  bool is_padded = false;  // Its header has spaces around the name that was looked for.
};

struct TableLayout {
  CsvRecords records;               // Just before the first row.
  std::vector<std::string> header;  // Empty if there is none.
  size_t width = 0;
  std::vector<std::vector<TableColumn>> columns;  // For each input.
};

// Whether its first axis can be a table's rows, and its second, if any, the columns.
bool is_tabular(const TensorInfo& input);

TableLayout find_layout(std::string_view file, std::string_view text,
                        std::span<const TensorInfo> inputs, const TableOptions& options,
                        Notes& notes);

}  // namespace rabbet::cli
