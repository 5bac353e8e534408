#include "ir/elements.h"

#include <algorithm>

#include "ir/evaluate.h"
#include "ir/trace.h"

namespace rabbet {
namespace {

// Of a constant that some of the elements are taken from.
constexpr int64_t kMostChoices = 4 * kMostVarying;

bool is_extent_type(DType dtype) { return dtype == DType::i64 || dtype == DType::i32; }

// Comparisons are guarded, so that what they choose is a plain formula.
std::optional<Extent> on_extents(Opcode opcode, Extent a, Extent b, Extent c) {
  switch (opcode) {
    case Opcode::cast:
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round:
      return a;
    case Opcode::add:
      return a + b;
    case Opcode::sub:
      return a - b;
    case Opcode::mul:
      return a * b;
    case Opcode::div:
      return a / b;
    case Opcode::rem:
      return a % b;
    case Opcode::neg:
      return -a;
    case Opcode::abs:
      return a < 0 ? -a : a;
    case Opcode::min:
      return std::min(a, b);
    case Opcode::max:
      return std::max(a, b);
    case Opcode::clamp:
      return std::min(std::max(a, b), c);
    case Opcode::equal:
      return a == b;
    case Opcode::not_equal:
      return a != b;
    case Opcode::less:
      return a < b;
    case Opcode::less_equal:
      return a <= b;
    default:
      return {};
  }
}

Extent apply(const Instruction& step, DType from, std::array<Extent, 3> args) {
  const auto [a, b, c] = args;
  if (step.opcode == Opcode::select && !a.varies()) return a != 0 ? b : c;
  if (is_extent_type(from) && (is_extent_type(step.dtype) || is_comparison(step.opcode))) {
    const std::optional<Extent> result = on_extents(step.opcode, a, b, c);
    if (result && (step.dtype != DType::i32 || (*result >= INT32_MIN && *result <= INT32_MAX)))
      return *result;
  }
  return Trace::apply(step.opcode, from, step.dtype, args);
}

Extent mapped(const Program& program, const Extents& operands) {
  Extents values;
  for (const Instruction& step : program.code) {
    if (is_leaf(step.opcode)) {
      values.push_back(step.opcode == Opcode::input ? operands[step.args[0]]
                                                    : Extent(step.value.whole));
      continue;
    }
    std::array<Extent, 3> args;
    for (int i = 0; i < info(step.opcode).arity; ++i) args[i] = values[step.args[i]];
    values.push_back(apply(step, program.code[step.args[0]].dtype, args));
  }
  return values[program.results[0]];
}

// The elements of all operands in one list, and for each operand a tensor of its positions there.
// A primitive that moves those says where each element goes.
struct Numbered {
  Tensor add(Value operand) {
    const Extents own = operand.builder().elements(operand);
    const Dims positions = axes_between(std::ssize(all), std::ssize(all) + std::ssize(own));
    all.insert(all.end(), own.begin(), own.end());
    return from_integers(DType::i64, operand.shape(), positions);
  }
  Extents at(const Tensor& positions) const { return permuted(all, to_integers(positions)); }

  Extents all;
};

Extents fold_map(const Map& op, std::span<const Value> operands, const Type& result) {
  Numbered numbered;
  std::vector<Extents> columns;
  for (const Value operand : operands) {
    const Tensor own = numbered.add(operand), spread(DType::i64, result.shape);
    copy_strided(spread.data(), dense_strides(result.shape), own.data(),
                 broadcast_strides(own.shape()), result.shape, sizeof(int64_t));
    columns.push_back(numbered.at(spread));
  }
  Extents elements(result.size()), row(columns.size());
  for (size_t i = 0; i < elements.size(); ++i) {
    for (size_t k = 0; k < row.size(); ++k) row[k] = columns[k][i];
    elements[i] = mapped(op.program, row);
  }
  return elements;
}

std::optional<Extents> fold_reduce(const Reduce& op, Value x) {
  using enum Reduce::Kind;
  if (op.kind == mean || op.kind == argmax || op.kind == argmin || !is_extent_type(x.dtype()))
    return {};
  const Opcode opcode = op.kind == sum       ? Opcode::add
                        : op.kind == product ? Opcode::mul
                        : op.kind == max     ? Opcode::max
                                             : Opcode::min;
  const Extents all = x.builder().elements(x);
  Extent total = all[0];
  for (size_t i = 1; i < all.size(); ++i)
    total = apply({opcode, x.dtype()}, x.dtype(), {total, all[i]});
  return Extents{total};
}

bool is_short_list(Value operand) {
  const ValueInfo& value = operand.builder().graph().values[operand.id()];
  if (value.derived)
    return !value.derived->make && std::ssize(value.derived->numbers) <= kMostVarying;
  return value.type->size() <= kMostChoices;
}

}  // namespace

Extents elements_of(const Tensor& tensor) {
  Extents elements(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) elements[i] = element(tensor, i).whole;
  return elements;
}

std::optional<Extents> fold_elements(const Op& op, std::span<const Value> operands,
                                     const Type& result) {
  if (result.size() > kMostVarying || !std::ranges::all_of(operands, is_short_list)) return {};
  if (const auto* map = std::get_if<Map>(&op)) return fold_map(*map, operands, result);
  if (const auto* reduce = std::get_if<Reduce>(&op))
    return result.size() == 1 && operands[0].size() > 0 ? fold_reduce(*reduce, operands[0])
                                                        : std::nullopt;

  const auto* scatter = std::get_if<Scatter>(&op);
  const bool indexes = std::holds_alternative<Gather>(op) ||
                       (scatter != nullptr && scatter->kind == Scatter::Kind::replace);
  if (!indexes && !std::holds_alternative<View>(op) && !std::holds_alternative<Reshape>(op) &&
      !std::holds_alternative<Concat>(op))
    return {};
  if (indexes && !operands[1].constant()) return {};
  Numbered numbered;
  std::vector<Tensor> positions;
  positions.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i)
    positions.push_back(indexes && i == 1 ? operands[i].constant().load()
                                          : numbered.add(operands[i]));
  return numbered.at(evaluate(op, positions)[0]);
}

}  // namespace rabbet
