#include "io/messages.h"

#include <algorithm>

#include "io/strings.h"

namespace rabbet::cli {

std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    const bool control = (code < ' ' || code == 0x7f) && kept.find(c) == kept.npos;
    result += control ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return result;
}

void complain(std::string_view message) {
  std::fputs(fmt::format("rabbet: {}\n", printable(message, "\n")).c_str(), stderr);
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

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  if (bytes < 1024 * 1024) return fmt::format("{:.1f} KiB", bytes / 1024.0);
  return fmt::format("{:.2f} MiB", bytes / (1024.0 * 1024.0));
}

}  // namespace rabbet::cli
