#include "io/text_input.h"

#include <algorithm>

#include "io/strings.h"

namespace rabbet::cli {

bool takes_strings(const TensorInfo& info) {
  return info.kind == Tensor::Kind::array && info.dtype == DType::string;
}

Tensor strings_input(std::vector<std::string> strings, const TensorInfo& info) {
  Shape shape(info.has_rank ? 0 : 1, -1);
  double fixed = 1;
  for (const Dimension& axis : info.shape) {
    shape.push_back(std::max<int64_t>(axis.extent, -1));
    if (axis.extent >= 0) fixed *= axis.extent;
  }
  const auto free = std::ranges::find(shape, -1);
  const int64_t repeats = free == shape.end() || fixed == 0 ? 1 : strings.size() / fixed;
  if (!takes_strings(info) || repeats * fixed != strings.size()) {
    stop("input '{}' is {}, and cannot take {} string(s)", info.name, type_text(info),
         strings.size());
  }
  if (free != shape.end()) *free = repeats;
  std::ranges::replace(shape, -1, 1);
  Tensor tensor(DType::string, shape);
  std::ranges::move(strings, tensor.as<std::string>().begin());
  return tensor;
}

Tensor text_input(std::string_view text, const TensorInfo& info, Notes& notes) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    text.remove_prefix(lines.emplace_back(text.substr(0, text.find_first_of("\r\n"))).size());
    skip(text, "\r");
    skip(text, "\n");
  }
  const auto is_one = [](const Dimension& axis) { return axis.extent == 1; };
  if (info.has_rank && std::ranges::all_of(info.shape, is_one))
    return strings_input({joined(lines, "\n")}, info);
  notes.add(fmt::format("'{}': each line of the text is one string", info.name));
  return strings_input(std::move(lines), info);
}

}  // namespace rabbet::cli
