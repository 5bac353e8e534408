#pragma once

#include <array>
#include <cstdlib>
#include <initializer_list>
#include <type_traits>

namespace rabbet {

// A table to index with an enum of `kCount` values, from rows in any order that each name theirs in
// the member `key`. A row that is missing or given twice stops the compiler.
template <size_t kCount, class Row, class Enum>
consteval std::array<Row, kCount> enum_table(
    Enum Row::* key, std::initializer_list<std::type_identity_t<Row>> rows) {
  if (rows.size() != kCount) std::abort();  // Each value must have a row,
  std::array<Row, kCount> table{};
  std::array<bool, kCount> seen{};
  for (const Row& row : rows) {
    const auto index = static_cast<size_t>(row.*key);
    if (seen.at(index)) std::abort();  // and only one.
    seen[index] = true;
    table[index] = row;
  }
  return table;
}

}  // namespace rabbet
