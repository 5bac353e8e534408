// docs/operators.md is made from the importers' tables.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "formats/onnx/operators.h"
#include "formats/tflite/operators.h"

namespace rabbet {
namespace {

constexpr std::string_view kOpening = R"(# Operators

This page is made from the importers' tables. After changing one, run `rabbet_tests` with
`RABBET_WRITE_DOCS=1`. `rabbet inspect MODEL` names the operators of a model that are not here, and
[formats.md](formats.md) gives the limits of each format.
)";

std::string onnx_tables() {
  std::map<std::string, std::string> rows;  // By heading.
  for (const auto& [type, entry] : onnx::all_operators()) {
    const size_t dot = type.rfind('.');
    rows[dot == std::string_view::npos ? "ONNX"
                                       : fmt::format("ONNX, domain {}", type.substr(0, dot))] +=
        fmt::format("| `{}` | {} |\n", type.substr(dot + 1), entry->attributes);
  }
  std::string tables;
  for (const auto& [heading, table] : rows)
    tables += fmt::format("\n## {}\n\n| operator | attributes |\n|---|---|\n{}", heading, table);
  return tables;
}

std::string tflite_list(std::string_view heading, bool custom) {
  std::set<std::string_view> names;
  for (const tflite::Operators table : tflite::all_operators()) {
    for (const tflite::Operator& entry : table) {
      if ((entry.code == tflite::kCustomCode) == custom) names.insert(entry.name);
    }
  }
  std::string list = fmt::format("\n## {}\n\n", heading);
  for (const std::string_view name : names) list += fmt::format("- `{}`\n", name);
  return list;
}

TEST(OperatorDocs, AreCurrent) {
  const std::string page = std::string(kOpening) + onnx_tables() +
                           tflite_list("TFLite and circle", false) +
                           tflite_list("TFLite, custom operators", true);
  const auto path = std::filesystem::path(RABBET_SOURCE_DIR) / "docs/operators.md";
  if (std::getenv("RABBET_WRITE_DOCS")) std::ofstream(path) << page;
  std::string written;
  std::getline(std::ifstream(path), written, '\0');
  EXPECT_EQ(written, page) << "run this test with RABBET_WRITE_DOCS=1";
}

}  // namespace
}  // namespace rabbet
