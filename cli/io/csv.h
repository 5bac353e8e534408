// The records and cells of a CSV file, whatever they mean.
#pragma once

#include <array>
#include <optional>

#include "io/messages.h"

namespace rabbet::cli {

inline constexpr std::array kSeparators{',', ';', '\t', '|'};
constexpr int kMostTitleLines = 50;  // So a wrong separator is not tried on the whole file.

// Reads records one by one, skipping blank lines.
class CsvRecords {
 public:
  CsvRecords(std::string_view file, std::string_view text, char separator)
      : file_(file), rest_(text), separator_(separator) {}

  // A quote that is never closed is an error, unless the separator is only being tried.
  bool next(bool trying = false);

  char separator() const { return separator_; }
  // Where the record starts.
  int64_t line() const { return line_; }

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<const Args&...> text, const Args&... args) const {
    stop("{}, line {}: {}", file_, line_, fmt::vformat(text, fmt::make_format_args(args...)));
  }

  std::vector<std::string> cells;    // Trimmed, and without the empty ones at the end.
  std::vector<std::string> written;  // All of them, with their spaces.
  std::optional<size_t> misquoted;   // A cell that goes on after its closing quote.
  bool follows_blank_line = false;

 private:
  bool skip_line_end();
  void skip_blank_lines();
  std::string read_cell();
  std::string read_quoted();

  std::string_view file_, rest_;
  char separator_;
  bool unclosed_ = false;
  int64_t line_ = 0, next_line_ = 1;
};

// Removes the spaces that `text` starts with, and counts their bytes.
size_t skip_space(std::string_view& text);
std::string quoted_cell(std::string_view text);

}  // namespace rabbet::cli
