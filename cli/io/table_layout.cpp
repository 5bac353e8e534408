#include "io/table_layout.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "io/column_names.h"
#include "io/elements.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

constexpr char kNoSeparator = '\0';  // Each line is one cell, commas and all.

// How many columns an input takes; negative if any number will do.
int64_t width_of(const TensorInfo& input) {
  if (!input.has_rank) return -1;
  return input.shape.size() == 2 ? input.shape[1].extent : 1;
}

std::string cells_text(std::span<const std::string> cells) {
  constexpr size_t kMostListed = 12;
  std::vector<std::string> shown;
  for (const std::string& cell : cells.first(std::min(cells.size(), kMostListed)))
    shown.push_back(excerpt(cell));
  if (cells.size() > kMostListed) shown.emplace_back("...");
  return joined(shown);
}

class LayoutFinder {
 public:
  LayoutFinder(std::span<const TensorInfo> inputs, const TableOptions& options, Notes& notes)
      : inputs_(inputs), options_(options), notes_(notes) {
    for (const TensorInfo& input : inputs) {
      if (const auto chosen = options.columns.find(input.name); chosen != options.columns.end()) {
        names_.insert(chosen->second.begin(), chosen->second.end());
      } else if (inputs.size() > 1 || width_of(input) == 1) {
        names_.insert(input.name);
      }
    }
  }

  TableLayout find(std::string_view file, std::string_view text) const {
    const CsvRecords before = find_start(file, text);
    CsvRecords first = before;
    if (!first.next()) stop("{}: expected a table, found only blank lines", file);
    if (!goes_by_name(first)) return in_order(before, first);
    if (options_.has_header == false) first.reject("the columns go by name, so they need a header");
    TableLayout layout{first, first.written, first.cells.size()};
    const ColumnNames names(first.written);
    for (const TensorInfo& input : inputs_) layout.columns.push_back(by_name(first, names, input));
    return layout;
  }

 private:
  size_t count_named(const CsvRecords& record) const {
    const ColumnNames header(record.written);
    return std::ranges::count_if(
        names_, [&](const std::string& name) { return !header.loosely(name, {}).empty(); });
  }

  // Just before the header, with the separator under which it names the most columns, or else has
  // the input's width, or else the most cells. Only a header with two of the names may follow a
  // title, since one could be a row's value.
  CsvRecords find_start(std::string_view file, std::string_view text) const {
    CsvRecords best(file, text, kNoSeparator), hint = best;
    // Excel takes a first line such as "sep=;" as the separator.
    if (hint.next(/*trying=*/true) && hint.written[0].size() == 5 && text.starts_with("sep=")) {
      CsvRecords records(file, text, hint.written[0].back());
      records.next();
      return records;
    }
    std::tuple<size_t, bool, size_t> best_score;
    for (const char separator : kSeparators) {
      CsvRecords before(file, text, separator), record = before;
      while (record.line() < kMostTitleLines && record.next(/*trying=*/true)) {
        const size_t named = count_named(record), cells = record.written.size();
        const std::tuple score(named, cells > 1 && std::cmp_equal(cells, width_of(inputs_[0])),
                               separator == ',' ? cells : 2 * cells);  // Commas may be decimal.
        if (cells > 1 && (before.line() == 0 || named > 1) && score > best_score) {
          best = before;
          best_score = score;
        }
        if (named > 1 || names_.size() < 2) break;
        before = record;
      }
    }
    // One cell cannot be a row of several numbers, and numpy.savetxt puts spaces between them.
    if (best.separator() == kNoSeparator && names_.empty() && width_of(inputs_[0]) > 1 &&
        inputs_[0].dtype != DType::string) {
      return {file, text, ' '};
    }
    if (best.line() > 0) notes_.add(fmt::format("{}: skipped what is above the header", file));
    return best;
  }

  bool goes_by_name(const CsvRecords& first) const {
    if (inputs_.size() > 1 || options_.columns.contains(inputs_[0].name)) return true;
    if (names_.empty() || options_.has_header == false) return false;
    return count_named(first) > 0 || first.cells.size() > 1;
  }

  std::vector<TableColumn> by_name(const CsvRecords& header, const ColumnNames& names,
                                   const TensorInfo& input) const {
    const auto column = [&](const std::string& name, const std::vector<size_t>& found) {
      if (found.empty()) {
        header.reject("expected a column '{}', found {}; --column '{}=HEADER' chooses another",
                      name, cells_text(header.cells), input.name);
      }
      if (found.size() > 1) {
        header.reject("expected one column '{}', found {} in column {} and {} in column {}", name,
                      excerpt(header.written[found[0]]), found[0] + 1,
                      excerpt(header.written[found[1]]), found[1] + 1);
      }
      const std::string& written = header.written[found[0]];
      return TableColumn{found[0], written != trimmed(written) && !is_exported_as(written, name)};
    };
    const auto chosen = options_.columns.find(input.name);
    const bool is_chosen = chosen != options_.columns.end();
    const int64_t count = is_chosen ? std::ssize(chosen->second) : 1;
    if (width_of(input) >= 0 && width_of(input) != count) {
      stop(
          "input '{0}' takes {1} column(s), not {2}: name each with --column '{0}=HEADER', or give "
          "it a file of its own as '{0}=FILE'",
          input.name, width_of(input), count);
    }
    if (!is_chosen) return {column(input.name, names.loosely(input.name, names_))};
    std::vector<TableColumn> columns;
    for (const std::string& name : chosen->second)
      columns.push_back(column(name, names.exactly(name)));
    return columns;
  }

  // Nothing tells a header from a row of strings, and nearly every table has one.
  bool is_header(const CsvRecords& first) const {
    if (options_.has_header) return *options_.has_header;
    const auto doubt = [&] {
      first.reject("{} could be a header or a row; say which with --header yes or --header no",
                   cells_text(first.cells));
    };
    if (inputs_[0].dtype == DType::string) {
      if (!CsvRecords(first).next()) doubt();  // It would leave no row.
      return true;
    }
    size_t numbers = 0, words = 0, counting = 0;
    for (size_t i = 0; i < first.cells.size(); ++i) {
      std::string cell = first.cells[i];
      counting += cell == std::to_string(i);
      std::ranges::replace(cell, ',', '.');
      if (!cell.empty()) ++(parse_real_cell(cell) ? numbers : words);
    }
    // pandas calls columns without names 0, 1, 2 and so on.
    if ((numbers > 0 && words > 0) || (counting > 1 && counting == first.cells.size())) doubt();
    return words > 0;
  }

  TableLayout in_order(const CsvRecords& before, const CsvRecords& first) const {
    const TensorInfo& input = inputs_[0];
    const bool has_header = is_header(first);
    // A line may end in a spare separator, and a row in empty cells.
    const size_t least = first.cells.size(), most = has_header ? least : first.written.size();
    const size_t width = width_of(input) < 0 ? most : width_of(input);
    if (width < least || width > most) {
      first.reject("input '{}' takes {} column(s), found {}: {}{}", input.name, width, least,
                   cells_text(first.cells),
                   has_header && least > width ? "; remove some, or choose with --column" : "");
    }
    TableLayout layout{has_header ? first : before, {}, width, {{}}};
    for (size_t i = 0; i < width; ++i) layout.columns[0].push_back({i});
    if (!has_header) return layout;
    if (const auto bare = std::ranges::find(first.cells, ""); bare != first.cells.end()) {
      first.reject("column {} has no name, like the index that pandas adds; remove or name it",
                   bare - first.cells.begin() + 1);
    }
    layout.header = first.written;
    notes_.add(fmt::format("'{}': line {} is the header, and the columns go in order: {}",
                           input.name, first.line(), cells_text(first.cells)));
    return layout;
  }

  std::span<const TensorInfo> inputs_;
  const TableOptions& options_;
  Notes& notes_;
  std::set<std::string> names_;  // Those that are looked for in the header.
};

}  // namespace

bool is_tabular(const TensorInfo& input) {
  return input.kind == Tensor::Kind::array && input.shape.size() <= 2;
}

TableLayout find_layout(std::string_view file, std::string_view text,
                        std::span<const TensorInfo> inputs, const TableOptions& options,
                        Notes& notes) {
  for (const TensorInfo& input : inputs) {
    if (is_tabular(input)) continue;
    stop("{}: a table feeds arrays of at most two axes, but input '{}' is {}", file, input.name,
         type_text(input));
  }
  return LayoutFinder(inputs, options, notes).find(file, text);
}

}  // namespace rabbet::cli
