// The FlatBuffer that model makers attach under the name TFLITE_METADATA.
#include "formats/tflite/model.h"

namespace rabbet::tflite {
namespace {

namespace slot {
enum { name, description, version, subgraphs, author, license };
enum { inputs = 2, process_units = 4 };
enum { mean, deviation };
}  // namespace slot

constexpr int kNormalization = 1;

Table first(const std::vector<Table>& tables) { return tables.empty() ? Table() : tables[0]; }

std::string numbers(const Table& table, int slot) {
  std::string list;
  for (const float number : table.array<float, float>(slot)) {
    list += fmt::format("{}{}", list.empty() ? "" : ",", number);
  }
  return list;
}

}  // namespace

std::map<std::string, std::string> describe(const File& file, Bytes metadata) try {
  std::map<std::string, std::string> entries;
  const auto keep = [&](const char* key, std::string_view value) {
    if (!value.empty()) entries[key] = value;
  };
  const Table root = Table::root(file, metadata);
  keep("name", root.text(slot::name));
  keep("summary", root.text(slot::description));
  keep("version", root.text(slot::version));
  keep("author", root.text(slot::author));
  keep("license", root.text(slot::license));
  const Table input = first(first(root.tables(slot::subgraphs)).tables(slot::inputs));
  for (const Table& unit : input.tables(slot::process_units)) {
    if (unit.scalar<uint8_t>(0) != kNormalization) continue;
    keep("mean", numbers(unit.table(1), slot::mean));
    keep("std", numbers(unit.table(1), slot::deviation));
  }
  return entries;
} catch (const Error& error) {
  if (error.kind() == Error::Kind::file || error.kind() == Error::Kind::cancelled) throw;
  return {};  // The model runs without it.
}

}  // namespace rabbet::tflite
