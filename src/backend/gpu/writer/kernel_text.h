// The lines of a kernel, and the helpers that they call.
#pragma once

#include <fmt/core.h>

#include <set>

#include "backend/gpu/drivers/dialect.h"

namespace rabbet::gpu {

// Lines indented by their braces, and those that start with a tab further. Only the kernels that
// are compiled need that.
std::string indented(std::string_view lines);

class KernelText {
 public:
  explicit KernelText(const Dialect& dialect) : dialect(dialect) {}

  // Lines as they stand.
  void text(std::string_view lines);
  template <class... Args>
  void line(fmt::format_string<const Args&...> pattern, const Args&... args) {
    text(fmt::vformat(pattern, fmt::make_format_args(args...)));
  }
  // Starts a block.
  template <class... Args>
  void open(fmt::format_string<const Args&...> pattern, const Args&... args) {
    text(fmt::vformat(pattern, fmt::make_format_args(args...)) + " {");
  }
  void close(int blocks = 1) {
    while (blocks-- > 0) text("}");
  }

  // Puts `lines` before the kernel, once.
  void declare(std::string_view lines);
  // Declares a helper and gives its name.
  std::string function(std::string_view result, const std::string& name,
                       std::string_view parameters, std::string_view body);

  const Dialect& dialect;

 protected:
  std::string helpers_, body_;

 private:
  std::set<std::string, std::less<>> declared_;  // Lines, and the names of helpers.
};

}  // namespace rabbet::gpu
