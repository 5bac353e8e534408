// Messages, and names and numbers as people read them.
#pragma once

#include <fmt/core.h>

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

// A call that is wrong whatever the model.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void stop(fmt::format_string<const Args&...> text, const Args&... args) {
  throw Error(Error::Kind::argument, fmt::vformat(text, fmt::make_format_args(args...)));
}

// Writes "rabbet: " and the message to standard error.
void complain(std::string_view message);

// The message with the file's path before it, unless it has that already.
std::string naming(const std::string& path, const std::string& message);

// What was assumed, for the user to read. Each remark is made once.
class Notes {
 public:
  void add(const std::string& note);
  bool has_new() const { return shown_ < notes_.size(); }
  // Writes the new ones to standard error.
  void show();

 private:
  std::vector<std::string> notes_;
  size_t shown_ = 0;
};

// With control characters escaped, but for those `kept`, so that a file cannot steer the terminal.
std::string printable(std::string_view text, std::string_view kept = "");
// In quotes, printable, and cut off if it is long.
std::string excerpt(std::string_view text);
std::string shape_text(const Shape& shape);
std::string shape_text(const TensorInfo& info);
// Such as "float32 [n, 3]" or "map from string to float32".
std::string type_text(const TensorInfo& info);
std::string type_text(const Tensor& tensor);
std::string size_text(int64_t bytes);

}  // namespace rabbet::cli
