#include "backend/gpu/writer/kernel_text.h"

#include <algorithm>

namespace rabbet::gpu {

void indent(std::string& out, std::string_view lines, int& depth) {
  while (!lines.empty()) {
    std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(' ')));
    if (line.starts_with('}')) --depth;
    if (!line.empty()) out.append(2 * static_cast<size_t>(depth), ' ').append(line);
    out += '\n';
    if (line.ends_with('{')) ++depth;
  }
}

void KernelText::declare(std::string_view lines) {
  if (lines.empty() || !declared_.emplace(lines).second) return;
  int depth = 0;
  indent(helpers_, lines, depth);
  helpers_ += '\n';
}

std::string KernelText::function(std::string_view result, const std::string& name,
                                 std::string_view parameters, std::string_view body) {
  declare(fmt::format("{} {} {}({}) {{\n{}\n}}", dialect.function, result, name, parameters, body));
  return name;
}

}  // namespace rabbet::gpu
