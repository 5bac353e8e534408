#pragma once

#include <optional>

#include "ir/primitives.h"

namespace rabbet {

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
