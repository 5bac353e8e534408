#include "commands/report.h"

#include "io/messages.h"

namespace rabbet::cli {

Json json_of(const Report& report) {
  if (report.is_object()) {
    Json object = Json::object();
    for (const auto& [key, value] : report.items()) object.add(key, json_of(value));
    return object;
  }
  if (report.is_array()) {
    Json array = Json::array();
    for (const Report& item : report) array.push(json_of(item));
    return array;
  }
  if (report.is_string()) return report.get<std::string>();
  if (report.is_boolean()) return report.get<bool>();
  if (report.is_number_float()) return report.get<double>();
  if (report.is_number_unsigned()) return report.get<uint64_t>();
  if (report.is_number_integer()) return report.get<int64_t>();
  return {};
}

std::string text_of(const Report& value) { return printable(value.get<std::string>()); }

std::string nodes_text(const Report& step) {
  const Report& nodes = step.at("nodes");
  if (nodes.size() < 2) return nodes.empty() ? "" : text_of(nodes.front());
  return fmt::format("{} and {} more", text_of(nodes.front()), nodes.size() - 1);
}

void print_steps(const Report& steps) {
  fmt::print("{:>5}  {:<9} {:<14} {}\n", "step", "backend", "kind", "nodes");
  for (size_t index = 0; const Report& step : steps) {
    fmt::print("{:5}  {:<9} {:<14} {}{}{}{}\n", index++, text_of(step.at("backend")),
               text_of(step.at("kind")), nodes_text(step),
               step.value("plain", false) ? " (plain evaluator)" : "",
               step.contains("reason") ? " (" + text_of(step.at("reason")) + ")" : "",
               step.contains("beside") ? " (beside step " + step.at("beside").dump() + ")" : "");
  }
}

}  // namespace rabbet::cli
