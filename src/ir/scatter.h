#pragma once

#include <optional>

#include "ir/primitives.h"

namespace rabbet {

// Of the three scatters; none for other primitives.
inline std::optional<Scatter::Kind> scatter_kind(const Op& op) {
  if (const auto* rows = std::get_if<Scatter>(&op)) return rows->kind;
  if (const auto* elements = std::get_if<ScatterElements>(&op)) return elements->kind;
  if (std::holds_alternative<ScatterRuns>(op)) return Scatter::Kind::replace;
  return std::nullopt;
}

// None if an update takes the place of what was there.
inline std::optional<Opcode> combining_opcode(Scatter::Kind kind) {
  switch (kind) {
    case Scatter::Kind::add:
      return Opcode::add;
    case Scatter::Kind::mul:
      return Opcode::mul;
    case Scatter::Kind::max:
      return Opcode::max;
    case Scatter::Kind::min:
      return Opcode::min;
    case Scatter::Kind::replace:
      break;
  }
  return std::nullopt;
}

}  // namespace rabbet
