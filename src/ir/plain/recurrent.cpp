// One sequence after another, one step after another, one line after another.
#include <algorithm>

#include "base/watch.h"
#include "ir/cell.h"
#include "ir/plain/plain.h"

namespace rabbet::plain {
namespace {

using Scalars = std::vector<Scalar>;

// The vectors of a cell, for one sequence.
class CellValues {
 public:
  CellValues(const Cell& cell, TensorSpan operands)
      : cell_(cell), operands_(operands), values_(cell.lines.size()), programs_(values_.size()) {
    for (size_t i = 0; i < values_.size(); ++i) {
      const Cell::Line& line = cell.lines[i];
      values_[i].assign(line.size, line.value);
      if (line.kind == Cell::Line::Kind::operand) read(i, 0);
      if (line.kind == Cell::Line::Kind::map) programs_[i] = cell.program(line);
    }
  }

  // Gives a line that is an operand one of its rows.
  void read(size_t line, int64_t row) {
    const int64_t size = cell_.lines[line].size;
    for (int64_t i = 0; i < size; ++i)
      values_[line][i] = element(operands_[cell_.lines[line].operand], row * size + i);
  }

  void write(size_t line, const Tensor& to, int64_t row) const {
    const int64_t size = cell_.lines[line].size;
    for (int64_t i = 0; i < size; ++i) set_element(to, row * size + i, values_[line][i]);
  }

  void step() {
    using enum Cell::Line::Kind;
    for (size_t i = 0; i < values_.size(); ++i) {
      const Cell::Line& line = cell_.lines[i];
      if (line.kind == map) apply(line, programs_[i], values_[i]);
      if (line.kind == product) multiply(line, values_[i]);
      if (line.kind == fold) values_[i][0] = total(line);
      if (line.kind == lookup) look_up(line, values_[i]);
      pace_(line.size);
    }
    for (int32_t s = 0; s < cell_.states(); ++s) values_[1 + s] = values_[cell_.next[s]];
  }

 private:
  Scalar at(const Cell::Part& part, int64_t i) const {
    return values_[part.line][part.start + (part.size == 1 ? 0 : i)];
  }

  void apply(const Cell::Line& line, const Program& program, Scalars& result) {
    registers_.clear();
    for (const Cell::Part& part : line.args) {
      for (int64_t i = 0; i < line.size; ++i) registers_.push_back(at(part, i));
    }
    registers_.resize(registers_.size() + line.size);
    interpret(program, line.size, registers_.data());
    result.assign(registers_.end() - line.size, registers_.end());
  }

  void multiply(const Cell::Line& line, Scalars& result) {
    const Tensor& weights = operands_[line.operand];
    const Cell::Part& x = line.args[0];
    const auto* first = static_cast<const std::byte*>(weights.data());
    const bool is_real = is_float(line.dtype);
    registers_.resize(x.size);
    for (int64_t n = 0; n < line.size; ++n) {
      load(weights.dtype(), first + n * x.size * size_of(weights.dtype()), 1, x.size,
           registers_.data());
      Scalar sum{.whole = 0};
      if (is_real) {
        sum.real = 0;
        for (int64_t k = 0; k < x.size; ++k) sum.real += at(x, k).real * registers_[k].real;
      } else {
        for (int64_t k = 0; k < x.size; ++k) sum.whole += at(x, k).whole * registers_[k].whole;
      }
      result[n] = narrowed(sum, line.dtype);
      pace_(x.size);
    }
  }

  Scalar total(const Cell::Line& line) const {
    Scalar sum = at(line.args[0], 0);
    for (int64_t i = 1; i < line.args[0].size; ++i)
      sum = combine(line.opcode, line.dtype, sum, at(line.args[0], i));
    return narrowed(sum, line.dtype);
  }

  void look_up(const Cell::Line& line, Scalars& result) const {
    const Tensor& table = operands_[line.operand];
    for (int64_t i = 0; i < line.size; ++i)
      result[i] =
          element(table, std::clamp<int64_t>(at(line.args[0], i).whole, 0, table.size() - 1));
  }

  static Scalar narrowed(Scalar wide, DType dtype) {
    return convert(wide, is_float(dtype) ? DType::f64 : DType::i64, dtype);
  }

  const Cell& cell_;
  TensorSpan operands_;
  std::vector<Scalars> values_;
  std::vector<Program> programs_;
  Scalars registers_;
  Pace pace_;
};

}  // namespace

void run(const Recurrent& op, TensorSpan in, TensorSpan out) {
  const int64_t steps = in[0].shape()[0], batch = in[0].shape()[1];
  const int32_t states = op.cell->states();
  for (const Tensor& result : out)
    std::fill_n(static_cast<std::byte*>(result.data()), result.bytes(), std::byte{0});
  CellValues values(*op.cell, in);
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t length =
        op.has_lengths ? checked_length(element(in.back(), b).whole, steps) : steps;
    for (int32_t s = 1; s <= states; ++s) values.read(s, b);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t row = (op.reverse ? length - 1 - i : i) * batch + b;
      values.read(0, row);
      values.step();
      values.write(1, out[0], row);
    }
    for (int32_t s = 1; s <= states && length > 0; ++s) values.write(s, out[s], b);
  }
}

}  // namespace rabbet::plain
