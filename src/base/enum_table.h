#pragma once

#include <array>
#include <initializer_list>
#include <stdexcept>
#include <type_traits>

namespace rabbet {

// A table to index with an enum of `kCount` values, from rows in any order that each name theirs in
// the member `key`. A row that is missing or given twice stops the compiler.
template <size_t kCount, class Row, class Enum>
consteval std::array<Row, kCount> enum_table(
    Enum Row::* key, std::initializer_list<std::type_identity_t<Row>> rows) {
  if (rows.size() != kCount) throw std::logic_error("expected one row for each value");
  std::array<Row, kCount> table{};
  std::array<bool, kCount> seen{};
  for (const Row& row : rows) {
    const auto index = static_cast<size_t>(row.*key);
    if (seen.at(index)) throw std::logic_error("a value has two rows");
    seen[index] = true;
    table[index] = row;
  }
  return table;
}

}  // namespace rabbet
