#include "io/csv.h"

#include <algorithm>

#include "io/strings.h"

namespace rabbet::cli {
namespace {

std::string unpadded(std::string_view text) {
  skip_space(text);
  text = trimmed(text);
  while (text.ends_with("\u00a0")) text = trimmed(text.substr(0, text.size() - 2));
  return std::string(text);
}

}  // namespace

bool CsvRecords::next(bool trying) {
  skip_blank_lines();
  if (rest_.empty()) return false;
  line_ = next_line_;
  cells.clear();
  written.clear();
  misquoted.reset();
  do {
    written.push_back(read_cell());
    cells.push_back(unpadded(written.back()));
  } while (skip(rest_, {&separator_, 1}));
  if (unclosed_ && !trying) reject("a quote is never closed in column {}", written.size());
  skip_line_end();
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return !unclosed_;
}

bool CsvRecords::skip_line_end() {
  const bool found = skip(rest_, "\r\n") || skip(rest_, "\n") || skip(rest_, "\r");
  next_line_ += found;
  return found;
}

void CsvRecords::skip_blank_lines() {
  for (follows_blank_line = false;; follows_blank_line = true) {
    const std::string_view start = rest_;
    while (!rest_.starts_with(separator_) && (skip(rest_, " ") || skip(rest_, "\t"))) {
    }
    if (skip_line_end()) continue;
    if (!rest_.empty()) rest_ = start;
    return;
  }
}

std::string CsvRecords::read_cell() {
  const size_t indent = std::min(rest_.find_first_not_of(' '), rest_.size());
  const bool quoted = rest_.substr(indent).starts_with('"');
  if (quoted) rest_.remove_prefix(indent + 1);
  std::string cell = quoted ? read_quoted() : "";
  const auto is_end = [&](char c) { return c == separator_ || c == '\r' || c == '\n'; };
  const std::string_view tail(rest_.begin(), std::ranges::find_if(rest_, is_end));
  rest_.remove_prefix(tail.size());
  if (quoted && trimmed(tail).empty()) return cell;
  if (quoted && !misquoted) misquoted = written.size();
  return cell.append(tail);
}

std::string CsvRecords::read_quoted() {
  std::string cell;
  while (!skip(rest_, "\"") || rest_.starts_with('"')) {
    unclosed_ = rest_.empty();
    if (unclosed_) break;
    const std::string_view before = rest_;
    if (!skip_line_end()) rest_.remove_prefix(1);
    cell += before.substr(0, before.size() - rest_.size());
  }
  return cell;
}

// Spreadsheets pad and group with no-break spaces too.
size_t skip_space(std::string_view& text) {
  const size_t before = text.size();
  while (skip(text, " ") || skip(text, "\t") || skip(text, "\u00a0") || skip(text, "\u202f")) {
  }
  return before - text.size();
}

std::string quoted_cell(std::string_view text) {
  std::string cell = "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

}  // namespace rabbet::cli
