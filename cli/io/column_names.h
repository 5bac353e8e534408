// Finds an input's column by name, also where the exporter changed that name.
#pragma once

#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace rabbet::cli {

class ColumnNames {
 public:
  // Keeps a view of `header`.
  explicit ColumnNames(std::span<const std::string> header);

  // The positions of the columns that are called so.
  std::vector<size_t> exactly(const std::string& name) const;
  // Of those that skl2onnx would call so, or else of those that differ in case too. A column that
  // has another of the `reserved` names is left out.
  std::vector<size_t> loosely(const std::string& name, const std::set<std::string>& reserved) const;

 private:
  std::span<const size_t> alike(const std::string& name) const;

  std::span<const std::string> header_;
  std::unordered_map<std::string, std::vector<size_t>> by_outline_;
};

// Whether `name` is `header`, or what skl2onnx makes of it: '_' for each character that is no
// letter or digit, and before a first digit.
bool is_exported_as(std::string_view header, std::string_view name);

}  // namespace rabbet::cli
