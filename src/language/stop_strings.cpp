#include "language/stop_strings.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace rabbet {

StopStrings::StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {
  for (const std::string& stop : stops_) {
    if (stop.empty()) fail(Error::Kind::argument, "stop: expected text, found an empty string");
    if (find_invalid_utf8(stop) != std::string::npos) {
      fail(Error::Kind::argument, "stop: expected UTF-8 text, found other bytes");
    }
  }
}

std::string StopStrings::push(std::string_view piece) {
  held_ += piece;
  size_t first = std::string::npos;
  for (const std::string& stop : stops_) first = std::min(first, held_.find(stop));
  if (first != std::string::npos) {
    found_ = true;
    held_.resize(first);
    return finish();
  }

  std::string_view tail = held_;
  const auto begins_with_tail = [&](const std::string& stop) { return stop.starts_with(tail); };
  while (!tail.empty() && std::ranges::none_of(stops_, begins_with_tail)) tail.remove_prefix(1);
  std::string released = held_.substr(0, held_.size() - tail.size());
  held_.erase(0, released.size());
  return released;
}

std::string StopStrings::finish() { return std::exchange(held_, {}); }

}  // namespace rabbet
