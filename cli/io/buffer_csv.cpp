#include "io/buffer_csv.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <unordered_map>

#include "io/csv.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

constexpr std::array<std::string_view, 4> kColumns{"id", "lower", "upper", "size"};
constexpr std::string_view kDigits = "0123456789";
constexpr size_t kNowhere = std::string_view::npos;

// Spreadsheets save an empty row as its separators.
bool next_filled(CsvRecords& records, bool trying = false) {
  while (records.next(trying)) {
    if (!records.cells.empty()) return true;
  }
  return false;
}

struct CsvColumn {
  std::string_view name;
  size_t position;
};

struct CsvHeader {
  CsvRecords records;  // Just past it.
  CsvColumn id, lower, upper, size;
  size_t width;
  std::vector<size_t> others;  // The user's own columns. An old 'offset' is not one.

  std::vector<std::string> other_cells() const {
    std::vector<std::string> cells;
    cells.reserve(others.size());
    for (const size_t i : others)
      cells.push_back(i < records.written.size() ? records.written[i] : "");
    return cells;
  }
};

CsvHeader read_header(const CsvRecords& records) {
  const std::vector<std::string>& names = records.cells;
  const auto column = [&](std::string_view name) {
    const auto found = std::ranges::count(names, name);
    if (found != 1) records.reject("expected one column '{}', found {}", name, found);
    return CsvColumn{name, static_cast<size_t>(std::ranges::find(names, name) - names.begin())};
  };
  CsvHeader header{.records = records,
                   .id = column("id"),
                   .lower = column("lower"),
                   .upper = column("upper"),
                   .size = column("size"),
                   .width = names.size()};
  if (std::ranges::count(names, "alignment") > 0) {
    records.reject("the column 'alignment' is not supported; remove it and round the sizes up");
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != "offset" && std::ranges::count(kColumns, names[i]) == 0) {
      header.others.push_back(i);
    }
  }
  return header;
}

// The header is the first record that names two of the columns, and it settles the separator.
CsvHeader find_header(std::string_view file, std::string_view text) {
  for (const char separator : kSeparators) {
    CsvRecords records(file, text, separator);
    while (records.line() < kMostTitleLines && next_filled(records, /*trying=*/true)) {
      int known = 0;
      for (std::string& cell : records.cells) {
        cell = lower_case(cell);
        known += std::find(kColumns.begin(), kColumns.end(), cell) != kColumns.end();
      }
      if (known >= 2) return read_header(records);
    }
  }
  const bool binary = text.find('\0') != kNowhere;
  stop("{}: expected the header id,lower,upper,size, found {}", file,
       text.empty() ? "an empty file"
       : binary     ? "UTF-16 or binary data; save it as CSV in UTF-8"
                    : "none");
}

// The digits of a whole number that may be grouped in threes and end in zero decimals. A lone
// ".000" could be either, and so could ",000" unless commas separate the file's cells.
std::optional<std::string> plain_digits(std::string_view text, char separator) {
  const auto take_digits = [&] {
    const std::string_view run = text.substr(0, text.find_first_not_of(kDigits));
    text.remove_prefix(run.size());
    return run;
  };
  std::string digits(take_digits());
  const bool may_group = !digits.empty() && digits.size() <= 3 && digits[0] != '0';
  char grouping = 0;
  while (!text.empty()) {
    const char mark = skip_space(text) ? ' ' : text[0];
    if (mark != ' ') text.remove_prefix(1);
    const std::string_view run = take_digits();
    const bool decimal = (mark == '.' || mark == ',') && mark != grouping && text.empty();
    if (may_group && run.size() == 3 && (!grouping || mark == grouping)) {
      if (std::string_view(",.' ").find(mark) == kNowhere) return {};
      if (decimal && (mark == '.' || separator != ',')) return {};
      grouping = mark;
      digits += run;
    } else if (!decimal || run.find_first_not_of('0') != kNowhere) {
      return {};
    }
  }
  return digits;
}

int64_t read_number(const CsvRecords& records, const CsvColumn& column) {
  const std::string& cell = records.cells[column.position];
  std::string_view text = cell;
  const bool negative = !skip(text, "+") && skip(text, "-");
  const std::string digits = plain_digits(without_exponent(text), records.separator()).value_or("");
  int64_t value = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
    records.reject("expected {} as a whole number of 64 bits in plain digits, found {}",
                   column.name, excerpt(cell));
  }
  return negative ? -value : value;
}

bool is_total(std::string_view id, int64_t size, std::span<const Buffer> above) {
  const std::string label = lower_case(id);
  if (above.size() < 2 || (label.find("total") == kNowhere && label != "sum")) return false;
  for (const Buffer& buffer : above) {
    size -= buffer.size;
    if (size < 0) return false;
  }
  return size == 0;
}

std::string as_cell(std::string_view text) {
  if (text.find_first_of(",\t\"\r\n") == kNowhere) return std::string(text);
  return quoted_cell(text);
}

}  // namespace

BufferTable read_buffers(std::string_view file, std::string_view text) {
  CsvHeader header = find_header(file, text);
  CsvRecords& records = header.records;
  BufferTable table{.other_names = header.other_cells()};
  std::unordered_map<std::string, int64_t> lines;
  while (next_filled(records)) {
    if (records.cells.size() > header.width) {
      records.reject("expected {} cells, found {}", header.width, records.cells.size());
    }
    records.cells.resize(header.width);
    const std::string& id = records.cells[header.id.position];
    const int64_t lower = read_number(records, header.lower);
    const int64_t upper = read_number(records, header.upper);
    const int64_t size = read_number(records, header.size);
    if (id.empty()) records.reject("the id is empty");
    if (upper <= lower) records.reject("expected upper above lower, {}, found {}", lower, upper);
    if (size < 0) records.reject("expected a size of 0 or more, found {}", size);
    if (const auto [first, fresh] = lines.emplace(id, records.line()); !fresh) {
      records.reject("the id '{}' is already on line {}", printable(id), first->second);
    }
    if (is_total(id, size, table.buffers)) {
      records.reject("this looks like the sum of the rows above; remove it, or change its id");
    }
    table.ids.push_back(id);
    table.buffers.push_back({size, lower, upper - 1});
    table.other_cells.push_back(header.other_cells());
  }
  return table;
}

std::string write_buffers(const BufferTable& table, char separator) {
  std::string text;
  const auto add_row = [&](std::vector<std::string> cells, std::span<const std::string> others) {
    cells.insert(cells.end(), others.begin(), others.end());
    std::transform(cells.begin(), cells.end(), cells.begin(), as_cell);
    text += joined(cells, {&separator, 1}) + '\n';
  };
  add_row({"id", "lower", "upper", "size", "offset"}, table.other_names);
  for (size_t i = 0; i < table.buffers.size(); ++i) {
    const Buffer& buffer = table.buffers[i];
    add_row({table.ids[i], std::to_string(buffer.first), std::to_string(buffer.last + 1),
             std::to_string(buffer.size), std::to_string(buffer.offset)},
            table.other_cells[i]);
  }
  return text;
}

}  // namespace rabbet::cli
