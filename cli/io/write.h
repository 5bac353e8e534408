// The files that the command writes.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "io/read.h"
#include "io/signals.h"

namespace rabbet::cli {

constexpr const char* kStandardOutput = "/dev/stdout";
bool is_standard_output(const std::string& path);

// In lower case, with its dot. Empty if the name claims no format, like "out" and "out.tmp".
std::string format_of(const std::string& path);

// `formats` is a list such as ".csv .tsv". A name that claims no format passes.
bool has_format(const std::string& path, std::string_view formats);
void check_format(const std::string& path, std::string_view formats);
// Fails if the path cannot be written, or leads to one of `inputs`. An empty one passes.
void check_output(const std::string& path, std::span<const std::string> inputs);
// Whether writing to both would write one file. It is for paths that `check_output` has passed.
bool same_target(const std::string& a, const std::string& b);

// With its parents. Fails unless files can then be written in it.
void make_folder(const std::string& folder);
// The file appears whole or not at all. A device or a pipe is written directly.
void write_file(const std::string& path, std::string_view content);

// JSON values that are written as they come, so that an early end loses none. If the file exists,
// they gather beside it and take its place on `finish`.
class Journal {
 public:
  // One value a line or, with `as_list`, one list of them.
  Journal(std::string path, bool as_list);
  Journal(const Journal&) = delete;
  ~Journal();

  void add(const std::string& line);
  void finish();

 private:
  void open();
  void append(std::string_view text);
  std::string whereabouts() const;

  std::string path_;
  bool as_list_;
  FileHandle file_;
  std::string own_;    // The file that this made, until it is finished.
  int64_t bytes_ = 0;  // Written so far.
  std::optional<LastWords> last_words_;
};

}  // namespace rabbet::cli
