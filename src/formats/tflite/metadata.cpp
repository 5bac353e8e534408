#include "formats/tflite/metadata.h"

#include "base/error.h"

namespace rabbet::tflite {
namespace {

namespace metadata_slot {
enum { name = 0, description = 1, version = 2, subgraphs = 3, author = 4, license = 5 };
}
namespace graph_metadata_slot {
enum { inputs = 2, outputs = 3 };
}
namespace tensor_metadata_slot {
enum { process_units = 4, files = 6 };
}
namespace process_unit_slot {
enum { tag = 0, options = 1 };
}
namespace normalization_slot {
enum { mean = 0, deviation = 1 };
}

constexpr int kNormalization = 1;  // A tag of a process unit's options.

FlatTable first_of(const std::vector<FlatTable>& tables) {
  return tables.empty() ? FlatTable() : tables[0];
}

std::string listed_numbers(const FlatTable& table, int slot) {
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
  const FlatTable root = FlatTable::root(file, metadata);
  keep("name", root.text(metadata_slot::name));
  keep("summary", root.text(metadata_slot::description));
  keep("version", root.text(metadata_slot::version));
  keep("author", root.text(metadata_slot::author));
  keep("license", root.text(metadata_slot::license));
  const FlatTable input =
      first_of(first_of(root.tables(metadata_slot::subgraphs)).tables(graph_metadata_slot::inputs));
  for (const FlatTable& unit : input.tables(tensor_metadata_slot::process_units)) {
    if (unit.scalar<uint8_t>(process_unit_slot::tag) != kNormalization) continue;
    const FlatTable normalization = unit.table(process_unit_slot::options);
    keep("mean", listed_numbers(normalization, normalization_slot::mean));
    keep("std", listed_numbers(normalization, normalization_slot::deviation));
  }
  return entries;
} catch (const Error& error) {
  if (error.kind() == Error::Kind::file || error.kind() == Error::Kind::cancelled) throw;
  return {};  // The model runs without it.
}

std::vector<const std::byte*> label_lists(const File& file, Bytes metadata) try {
  if (metadata.empty()) return {};
  const FlatTable graph =
      first_of(FlatTable::root(file, metadata).tables(metadata_slot::subgraphs));
  const FlatTable output = first_of(graph.tables(graph_metadata_slot::outputs));
  std::vector<const std::byte*> lengths;
  for (const int slot : {tensor_metadata_slot::process_units, tensor_metadata_slot::files}) {
    if (!output.tables(slot).empty()) lengths.push_back(metadata.data() + output.offset(slot));
  }
  return lengths;
} catch (const Error& error) {
  if (error.kind() == Error::Kind::file || error.kind() == Error::Kind::cancelled) throw;
  return {};
}

}  // namespace rabbet::tflite
