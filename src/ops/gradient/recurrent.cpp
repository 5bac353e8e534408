// A recurrent layer, written out so that the other rules apply to it.
#include "base/allowance.h"
#include "base/error.h"
#include "ir/cell.h"
#include "ops/axes.h"
#include "ops/gradient/rules.h"

namespace rabbet {
namespace {

// For all sequences at once: [B,size], or [1,size] if they share it.
Value line_of(const Cell& cell, const Cell::Line& line, std::span<const Value> lines,
              std::span<const Value> in) {
  using enum Cell::Line::Kind;
  ValueList args;
  for (const auto& [from, start, size] : line.args)
    args.push_back(slice(lines[from], 1, start, size));
  switch (line.kind) {
    case operand:
      return with_rank(in[line.operand], 2);
    case literal:
      return full(in[0].builder(), line.dtype, {1, 1}, real(line.value, line.dtype));
    case map:
      return in[0].builder().add(Map{cell.program(line)}, args)[0];
    case product:
      return matmul(args[0], transposed(in[line.operand]));
    case fold:
      return reduce(line.opcode == Opcode::add   ? Reduce::Kind::sum
                    : line.opcode == Opcode::max ? Reduce::Kind::max
                                                 : Reduce::Kind::min,
                    args[0], {1});
    default:
      refuse("a recurrent layer on integers has no gradient");
  }
}

}  // namespace

std::vector<Value> unroll(const Recurrent& op, std::span<const Value> in) {
  const Cell& cell = *op.cell;
  const int64_t steps = in[0].dim(0);
  spend_nodes(steps, std::ssize(cell.lines));
  const Value lengths = op.has_lengths ? along(in.back(), 0, 2) : Value();
  std::vector<Value> states(in.begin() + 1, in.begin() + 1 + cell.states()), ys(steps);
  for (int64_t turn = 0; turn < steps; ++turn) {
    const int64_t t = op.reverse ? steps - 1 - turn : turn;
    std::vector<Value> lines{pick(in[0], 0, t)};
    lines.insert(lines.end(), states.begin(), states.end());
    while (lines.size() < cell.lines.size())
      lines.push_back(line_of(cell, cell.lines[lines.size()], lines, in));
    const Value counts = lengths ? Extent(t) < lengths : Value();
    for (size_t s = 0; s < states.size(); ++s) {
      const Value next = broadcast_to(lines[cell.next[s]], states[s].shape());
      states[s] = counts ? where(counts, next, states[s]) : next;
    }
    ys[t] = counts ? where(counts, states[0], 0) : states[0];
  }
  std::vector<Value> results{stack(ys, 0)};
  for (const Value last : states) results.push_back(lengths ? where(lengths > 0, last, 0) : last);
  return results;
}

}  // namespace rabbet
