#include "backend/gpu/writer/kernel_text.h"

#include <algorithm>

namespace rabbet::gpu {

std::string indented(std::string_view lines) {
  std::string out;
  for (size_t depth = 0; !lines.empty();) {
    std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    const size_t further = line.starts_with('\t') ? 2 : 0;
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
    if (line.starts_with('}')) --depth;
    if (!line.empty()) out.append(2 * (depth + further), ' ').append(line);
    out += '\n';
    if (line.ends_with('{')) ++depth;
  }
  return out;
}

void KernelText::text(std::string_view lines) {
  body_ += lines;
  if (!lines.empty() && !lines.ends_with('\n')) body_ += '\n';
}

void KernelText::declare(std::string_view lines) {
  if (!lines.empty() && declared_.emplace(lines).second) helpers_.append(lines).append("\n\n");
}

std::string KernelText::function(std::string_view result, const std::string& name,
                                 std::string_view parameters, std::string_view body) {
  if (declared_.insert(name).second) {
    helpers_ += fmt::format("{} {} {}({}) {{\n{}\n}}\n\n", dialect.function, result, name,
                            parameters, body);
  }
  return name;
}

}  // namespace rabbet::gpu
