#include "io/table_output.h"

#include <algorithm>

#include "io/csv.h"
#include "io/element_texts.h"

namespace rabbet::cli {
namespace {

// One output's columns.
struct OutputColumns {
  std::vector<std::string> names;
  std::vector<ElementTexts> parts;  // One for all rows, or one for each, or none for no tensor.
  bool holds_strings = false;
};

int64_t rows_of(const Tensor& output) {
  if (output.kind() == Tensor::Kind::sequence) return std::ssize(output.items());
  if (output.kind() == Tensor::Kind::maps) return output.items()[1].shape()[0];
  return output.shape().empty() ? 1 : output.shape()[0];
}

// The elements in each row; none if the output does not have that many rows, all of one length.
std::optional<int64_t> row_length(const Tensor& output, int64_t rows) {
  const std::span<const Tensor> items = output.items();
  if (output.kind() == Tensor::Kind::array && rows == 1) return output.size();
  if (rows_of(output) != rows) return std::nullopt;
  if (output.kind() == Tensor::Kind::array) {
    int64_t length = 1;
    for (size_t axis = 1; axis < output.shape().size(); ++axis) length *= output.shape()[axis];
    return length;
  }
  if (items.empty()) return 1;
  const auto differs = [&](const Tensor& item) { return item.size() != items[0].size(); };
  if (output.kind() == Tensor::Kind::sequence && std::ranges::any_of(items, differs))
    return std::nullopt;
  return items[0].size();
}

OutputColumns columns_of(const Tensor& output, const std::string& name, int64_t rows) {
  if (!output) return {{name}};
  const std::optional<int64_t> length = row_length(output, rows);
  if (!length) {
    stop(
        "output '{}' is {}, which is not {} row(s) of one length: write .json or .npz, or choose "
        "outputs with --tensor",
        name, type_text(output), rows);
  }
  OutputColumns columns{.holds_strings = output.dtype() == DType::string};
  if (output.kind() == Tensor::Kind::map || output.kind() == Tensor::Kind::maps) {
    const ElementTexts keys(output.items()[0]);
    for (int64_t i = 0; i < *length; ++i)
      columns.names.push_back(fmt::format("{}[{}]", name, keys[i]));
    columns.parts.emplace_back(output.items()[1]);
    return columns;
  }
  for (int64_t i = 0; i < *length; ++i)
    columns.names.push_back(*length == 1 ? name : fmt::format("{}[{}]", name, i));
  if (output.kind() == Tensor::Kind::array) columns.parts.emplace_back(output);
  for (const Tensor& item : output.items()) columns.parts.emplace_back(item);
  return columns;
}

// Quotes tell text from numbers, but only an apostrophe keeps a spreadsheet from running it.
std::string text_cell(const std::string& text, Notes& notes) {
  constexpr std::string_view kFormulaStarts = "=+-@\t\r";
  if (text.empty() || kFormulaStarts.find(text[0]) == text.npos) return quoted_cell(text);
  notes.add("text that a spreadsheet would run as a formula is written after an apostrophe");
  return quoted_cell("'" + text);
}

std::string cell_at(const OutputColumns& columns, size_t row, size_t column, Notes& notes) {
  if (columns.parts.empty()) return quoted_cell("");
  const std::string text = columns.parts.size() > 1
                               ? columns.parts[row][column]
                               : columns.parts[0][row * columns.names.size() + column];
  return columns.holds_strings ? text_cell(text, notes) : text;
}

}  // namespace

std::string write_table(std::span<const Tensor> outputs, std::span<const TensorInfo> infos,
                        std::optional<int64_t> rows, char separator, Notes& notes) {
  std::vector<OutputColumns> all;
  for (const Tensor& output : outputs) {
    if (!rows && output) rows = rows_of(output);
  }
  std::string text;
  for (size_t i = 0; i < outputs.size(); ++i) {
    all.push_back(columns_of(outputs[i], infos[i].name, rows.value_or(0)));
    for (const std::string& name : all.back().names) text += text_cell(name, notes) + separator;
  }
  if (text.empty()) stop("the outputs have no elements, so a table would have no columns");
  text.back() = '\n';
  for (int64_t row = 0; row < rows.value_or(0); ++row) {
    for (const OutputColumns& columns : all) {
      for (size_t i = 0; i < columns.names.size(); ++i)
        text.append(cell_at(columns, row, i, notes)) += separator;
    }
    text.back() = '\n';
  }
  return text;
}

}  // namespace rabbet::cli
