#include "ir/formulas.h"

#include <algorithm>

namespace rabbet {

std::optional<int64_t> Formula::apply(int64_t a, int64_t b, int64_t c) const {
  int64_t result = literal;
  if (opcode == Opcode::literal) return result;
  if (from == DType::i64) {
    if (opcode == Opcode::add && __builtin_add_overflow(a, b, &result)) return {};
    if (opcode == Opcode::mul && __builtin_mul_overflow(a, b, &result)) return {};
    if (opcode == Opcode::add || opcode == Opcode::mul) return result;
    if (opcode == Opcode::equal) return a == b;
    if (opcode == Opcode::less) return a < b;
  }
  return interpret({opcode, to}, from, {.whole = a}, {.whole = b}, {.whole = c}).whole;
}

Dims Valuation::operator()(const Extents& extents) const {
  Dims dims(extents.size());
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = (*this)(extents[i]);
  return dims;
}

bool Formulas::evaluate(std::span<const int64_t> observed, Valuation& valuation) const {
  Dims& values = valuation.values;
  values.resize(first + code.size());
  size_t next = 0;
  for (size_t i = 0; i < code.size(); ++i) {
    const auto& [a, b, c] = code[i].args;
    std::optional<int64_t> value;
    if (code[i].opcode != Opcode::input) {
      value = code[i].apply(values[a], values[b], values[c]);
    } else if (next < observed.size()) {
      value = observed[next++];
    }
    if (!value) return false;
    values[first + i] = *value;
  }
  const auto holds = [&](const Guard& guard) { return values[guard.formula] == guard.value; };
  return next == observed.size() && std::ranges::all_of(guards, holds);
}

}  // namespace rabbet
