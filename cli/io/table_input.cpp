#include "io/table_input.h"

#include <algorithm>
#include <utility>

#include "io/elements.h"
#include "io/strings.h"
#include "io/table_layout.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// Whether the mark at `at` could be between thousands, as in "1,234".
bool may_group_thousands(std::string_view number, size_t at) {
  const size_t first = number.find_first_not_of("+-");
  return at > first && at - first <= 3 && number[first] != '0' && number.size() == at + 4 &&
         number.find_first_not_of("0123456789", at + 1) == number.npos;
}

class TableReader {
 public:
  TableReader(std::string_view file, TableLayout layout, const TableOptions& options, Notes& notes)
      : file_(file),
        layout_(std::move(layout)),
        notes_(notes),
        mark_(options.decimal_mark),
        is_mark_certain_(mark_.has_value()) {}

  Table read(std::span<const TensorInfo> inputs) {
    std::vector<Elements> elements;
    elements.reserve(inputs.size());
    for (const TensorInfo& input : inputs) elements.emplace_back(input.dtype, input.quantization);
    Table table;
    const bool may_be_empty = std::ranges::all_of(inputs, [](const TensorInfo& input) {
      return input.dtype == DType::string || is_readable_float(input.dtype);
    });
    while (layout_.records.next()) {
      if (!is_row(may_be_empty)) continue;
      check_row();
      ++table.rows;
      for (size_t i = 0; i < inputs.size(); ++i) {
        for (const TableColumn& column : layout_.columns[i]) {
          if (inputs[i].dtype == DType::string) {
            add_string(elements[i], column);
          } else {
            add_number(elements[i], column.position);
          }
        }
      }
    }
    check_mark();
    for (size_t i = 0; i < inputs.size(); ++i)
      table.tensors.push_back(elements[i].take(shape_for(inputs[i], table.rows, i)));
    return table;
  }

 private:
  std::string place(size_t column) const {
    const bool is_named = column < layout_.header.size();
    return fmt::format("{}, line {}, column {}{}", file_, layout_.records.line(), column + 1,
                       is_named ? " (" + excerpt(layout_.header[column]) + ")" : "");
  }

  // Spreadsheets save a blank line as its separators, and pandas so saves a row with no values.
  bool is_row(bool may_be_empty) {
    const CsvRecords& record = layout_.records;
    if (layout_.width == 1 || !record.cells.empty()) return true;
    if (!std::exchange(has_empty_row_, true)) {
      notes_.add(fmt::format("{}, line {}: a line of empty cells is {}", file_, record.line(),
                             may_be_empty ? "a row of missing values" : "skipped"));
    }
    return may_be_empty;
  }

  void check_row() const {
    const CsvRecords& row = layout_.records;
    if (row.misquoted) {
      stop("{}: text follows the closing quote; quote the whole cell, and double the quotes in it",
           place(*row.misquoted));
    }
    if (row.written.size() < layout_.width || row.cells.size() > layout_.width) {
      stop("{}: expected {} cells, found {}", place(std::min(row.written.size(), layout_.width)),
           layout_.width, row.written.size());
    }
    if (layout_.width == 1 && row.follows_blank_line)
      notes_.add(fmt::format(R"({}: blank lines are no rows; an empty cell is "")", file_));
  }

  void add_string(Elements& elements, const TableColumn& column) const {
    const std::string& cell = layout_.records.written[column.position];
    if (column.is_padded && cell != trimmed(cell)) {
      stop(
          "{}: the spaces around {} could be padding, as in the header; remove them, or keep them "
          "by giving --column the header with its spaces",
          place(column.position), excerpt(cell));
    }
    std::ignore = elements.add(cell);
  }

  void add_number(Elements& elements, size_t column) {
    const std::vector<std::string>& cells = layout_.records.cells;
    const std::string_view cell = column < cells.size() ? std::string_view(cells[column]) : "";
    std::string number(cell);
    std::ranges::replace(number, ',', '.');
    const size_t at = number.find('.');
    if (!elements.add(number)) {
      stop("{}: expected {}{}, found {}", place(column), elements.expected(),
           at != number.rfind('.') ? ", with no marks between thousands" : "",
           cell.empty() ? "an empty cell" : excerpt(cell));
    }
    if (at == number.npos) return;
    if (!mark_) {
      mark_ = cell[at];
      first_marked_ = place(column) + ": " + excerpt(cell);
    }
    if (cell[at] != *mark_) {
      stop(
          "{}: {} has a '{}', but the decimal mark is '{}' ({}); write all numbers one way, with "
          "no marks between thousands",
          place(column), excerpt(cell), cell[at], *mark_,
          first_marked_.empty() ? "--decimal" : first_marked_);
    }
    is_mark_certain_ = is_mark_certain_ || !may_group_thousands(cell, at);
  }

  // Points are doubted only between semicolons, which are used where commas are decimal.
  void check_mark() const {
    if (!mark_ || is_mark_certain_ || (mark_ == '.' && layout_.records.separator() != ';')) return;
    stop(
        "{} could have decimals or thousands; give --decimal {}, or remove the marks between "
        "thousands",
        first_marked_, mark_ == '.' ? "point" : "comma");
  }

  Shape shape_for(const TensorInfo& input, int64_t rows, size_t index) const {
    const int64_t fixed = !input.has_rank ? -1 : input.shape.empty() ? 1 : input.shape[0].extent;
    const bool goes_row_by_row = fixed == 1 && !input.shape.empty();
    if (fixed >= 0 && fixed != rows && !goes_row_by_row) {
      stop(
          "{}: input '{}' is {}, which takes {} row(s), found {}; export the model with a free "
          "first axis",
          file_, input.name, type_text(input), fixed, rows);
    }
    Shape shape{rows, std::ssize(layout_.columns[index])};
    if (input.has_rank) shape.resize(input.shape.size());
    return shape;
  }

  std::string_view file_;
  TableLayout layout_;
  Notes& notes_;
  std::optional<char> mark_;  // The decimal one, which all numbers share.
  bool is_mark_certain_;
  std::string first_marked_;  // The place and the text of the number that gave the mark.
  bool has_empty_row_ = false;
};

}  // namespace

Table read_table(std::string_view file, std::string_view text, std::span<const TensorInfo> inputs,
                 const TableOptions& options, Notes& notes) {
  return TableReader(file, find_layout(file, text, inputs, options, notes), options, notes)
      .read(inputs);
}

}  // namespace rabbet::cli
