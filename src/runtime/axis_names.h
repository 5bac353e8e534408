// The names of free axes. Exporters also write formulas there, such as "past_length + 1".
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace rabbet {

using AxisExtents = std::map<std::string, int64_t, std::less<>>;
using AxisNames = std::set<std::string, std::less<>>;

// What `known` has for the whole name, or else its value as a formula of + - * / and brackets, in
// which division rounds down. Without one, the names that are lacking are added to `missing`.
std::optional<int64_t> extent_of_axis(const std::string& name, const AxisExtents& known,
                                      AxisNames& missing);

}  // namespace rabbet
