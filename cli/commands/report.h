#pragma once

#include <nlohmann/json.hpp>

#include "io/messages.h"

namespace rabbet::cli {

using Json = nlohmann::ordered_json;

// On one line. Names that are not UTF-8 get replacement characters.
inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// A string, fit for a terminal.
inline std::string text_of(const Json& value) { return printable(value.get<std::string>()); }

// The first of a step's source nodes, and how many more there are.
inline std::string nodes_text(const Json& step) {
  const Json& nodes = step.at("nodes");
  if (nodes.size() < 2) return nodes.empty() ? "" : text_of(nodes.front());
  return fmt::format("{} and {} more", text_of(nodes.front()), nodes.size() - 1);
}

}  // namespace rabbet::cli
