#include "io/messages.h"

#include <algorithm>

#include "io/strings.h"

namespace rabbet::cli {

std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto code = static_cast<unsigned char>(text[i]);
    // Terminals also obey U+0080 to U+009F.
    if (code == 0xc2 && i + 1 < text.size() && (text[i + 1] & 0xe0) == 0x80) {
      result += fmt::format("\\u{:04x}", static_cast<unsigned char>(text[++i]));
      continue;
    }
    const bool control = (code < ' ' || code == 0x7f) && kept.find(text[i]) == kept.npos;
    result += control ? fmt::format("\\x{:02x}", code) : std::string(1, text[i]);
  }
  return result;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kMostBytes = 60;
  size_t size = std::min(text.size(), kMostBytes);
  while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
  return fmt::format("'{}'{}", printable(text.substr(0, size)), size < text.size() ? "..." : "");
}

void complain(std::string_view message) {
  std::fputs(fmt::format("rabbet: {}\n", printable(message, "\n")).c_str(), stderr);
}

std::string naming(const std::string& path, const std::string& message) {
  return message.find(path) == message.npos ? path + ": " + message : message;
}

void Notes::add(const std::string& note) {
  if (std::find(notes_.begin(), notes_.end(), note) == notes_.end()) notes_.push_back(note);
}

void Notes::show() {
  for (; shown_ < notes_.size(); ++shown_)
    fmt::print(stderr, "note: {}\n", printable(notes_[shown_]));
}

std::string shape_text(const Shape& shape) {
  std::vector<std::string> axes(shape.size());
  std::transform(shape.begin(), shape.end(), axes.begin(),
                 [](int64_t n) { return std::to_string(n); });
  return "[" + joined(axes) + "]";
}

std::string shape_text(const TensorInfo& info) {
  std::vector<std::string> axes;
  axes.reserve(info.shape.size());
  for (const auto& [extent, name] : info.shape) {
    axes.push_back(extent >= 0 ? std::to_string(extent) : name.empty() ? "?" : name);
  }
  return info.has_rank ? "[" + joined(axes) + "]" : "of any rank";
}

std::string type_text(const TensorInfo& info) {
  using enum Tensor::Kind;
  const std::string type = info.kind == map || info.kind == maps
                               ? fmt::format("{} from {} to {}", name_of(info.kind),
                                             name_of(info.key_dtype), name_of(info.dtype))
                               : fmt::format("{} {}", name_of(info.dtype), shape_text(info));
  return fmt::format("{}{}{}", info.is_optional ? "optional " : "",
                     info.kind == sequence || info.kind == maps ? "sequence of " : "", type);
}

std::string type_text(const Tensor& tensor) {
  if (!tensor) return "no tensor";
  const std::span<const Tensor> items = tensor.items();
  const std::string_view values = name_of(tensor.dtype());
  if (tensor.kind() == Tensor::Kind::array)
    return fmt::format("{} {}", values, shape_text(tensor.shape()));
  if (tensor.kind() == Tensor::Kind::sequence)
    return fmt::format("sequence of {} {} array(s)", items.size(), values);
  const std::string maps = tensor.kind() == Tensor::Kind::map
                               ? "map"
                               : fmt::format("sequence of {} map(s)", items[1].shape()[0]);
  return fmt::format("{} from {} to {}", maps, name_of(items[0].dtype()), values);
}

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  if (bytes < 1024 * 1024) return fmt::format("{:.1f} KiB", bytes / 1024.0);
  return fmt::format("{:.2f} MiB", bytes / (1024.0 * 1024.0));
}

}  // namespace rabbet::cli
