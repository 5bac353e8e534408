#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/small_float.h"
#include "base/watch.h"
#include "ir/plain/plain.h"

namespace rabbet::plain {
namespace {

// A program runs on so many elements at once, which spreads the cost of interpreting it.
constexpr int64_t kChunk = 256;

// An order in which NaN is the largest.
bool less(DType dtype, Scalar a, Scalar b) {
  if (is_float(dtype)) return a.real < b.real || (std::isnan(b.real) && !std::isnan(a.real));
  return combine(Opcode::less, dtype, a, b).whole != 0;
}

void find_extreme(const Reduce& op, const Tensor& x, const Tensor& y) {
  const Around around(x.shape(), op.axes[0]);
  const bool largest = op.kind == Reduce::Kind::argmax;
  Pace pace;
  for (int64_t o = 0; o < around.outer; ++o) {
    for (int64_t i = 0; i < around.inner; ++i) {
      int64_t best = 0;
      for (int64_t e = 1; e < around.extent; ++e) {
        pace();
        Scalar held = element(x, around.at(o, best, i));
        Scalar next = element(x, around.at(o, e, i));
        if (!largest) std::swap(held, next);
        if (op.last ? !less(x.dtype(), next, held) : less(x.dtype(), held, next)) best = e;
      }
      y.as<int64_t>()[o * around.inner + i] = best;
    }
  }
}

Scalar identity(Opcode opcode, DType dtype) {
  if (opcode == Opcode::add || opcode == Opcode::mul)
    return scalar(opcode == Opcode::mul ? 1 : 0, dtype);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return {.real = opcode == Opcode::min ? kInfinity : -kInfinity};
  return opcode == Opcode::min ? highest(dtype) : lowest(dtype);
}

// All the weights of a model may pass through one of these two casts.
bool casts_weights(const Program& program, const Tensor& from, const Tensor& to) {
  if (!program.is_cast() || from.shape() != to.shape()) return false;
  if (from.dtype() == DType::f32 && to.dtype() == DType::bf16) {
    const auto round = [](float x) {
      const auto bits = std::bit_cast<uint32_t>(x);
      return std::isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    std::ranges::transform(from.as<float>(), static_cast<uint16_t*>(to.data()), round);
    return true;
  }
  if (from.dtype() != DType::f16 || to.dtype() != DType::f32) return false;
  const auto* halves = static_cast<const uint16_t*>(from.data());
  std::transform(halves, halves + from.size(), to.as<float>().begin(),
                 [](uint16_t bits) { return static_cast<float>(decode_float<kFloat16>(bits)); });
  return true;
}

}  // namespace

int64_t dot(const Dims& index, const Dims& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

Scalar combine(Opcode opcode, DType dtype, Scalar a, Scalar b) {
  if (is_float(dtype)) return {.real = info(opcode).real(a.real, b.real, 0)};
  return {.whole = info(opcode).whole(a.whole, b.whole, 0, is_signed(dtype))};
}

void run(const Map& op, TensorSpan in, TensorSpan out) {
  if (in.size() == 1 && casts_weights(op.program, in[0], out[0])) return;
  const auto& code = op.program.code;
  const Shape& shape = out[0].shape();
  std::vector<Tensor> spread(in.begin(), in.end());
  for (Tensor& operand : spread) {
    if (operand.size() == 1 || operand.shape() == shape) continue;
    const Tensor narrow = operand;
    operand = Tensor(narrow.dtype(), shape);
    copy_strided(operand.data(), dense_strides(shape), narrow.data(),
                 broadcast_strides(narrow.shape()), shape, size_of(narrow.dtype()));
  }
  const int64_t size = out[0].size();
  std::vector<Scalar> registers(code.size() * std::min(size, kChunk));
  for (int64_t first = 0; first < size; first += kChunk) {
    check_watch();
    const int64_t n = std::min(size - first, kChunk);
    for (size_t v = 0; v < code.size(); ++v) {
      if (code[v].opcode != Opcode::input) continue;
      const Tensor& x = spread[code[v].args[0]];
      const int64_t stride = x.size() == 1 ? 0 : 1;
      load(x.dtype(), static_cast<const std::byte*>(x.data()) + first * stride * size_of(x.dtype()),
           stride, n, &registers[v * n]);
    }
    interpret(op.program, n, registers.data());
    for (size_t r = 0; r < out.size(); ++r) {
      const Scalar* values = &registers[op.program.results[r] * n];
      if (out[r].dtype() == DType::f32) {
        std::transform(values, values + n, &out[r].as<float>()[first],
                       [](Scalar s) { return s.real; });
      } else {
        for (int64_t i = 0; i < n; ++i) set_element(out[r], first + i, values[i]);
      }
    }
  }
}

void run(const Reduce& op, TensorSpan in, TensorSpan out) {
  using enum Reduce::Kind;
  const Tensor& x = in[0];
  if (op.kind == argmax || op.kind == argmin) return find_extreme(op, x, out[0]);
  const DType dtype = x.dtype();
  const Opcode opcode = op.kind == product ? Opcode::mul
                        : op.kind == max   ? Opcode::max
                        : op.kind == min   ? Opcode::min
                                           : Opcode::add;
  std::vector<Scalar> totals(out[0].size(), identity(opcode, dtype));
  const Dims strides = broadcast_strides(out[0].shape());
  Dims index(strides.size());
  Pace pace;
  for (int64_t i = 0; i < x.size(); ++i) {
    pace(std::ssize(index));
    Scalar& total = totals[dot(index, strides)];
    total = combine(opcode, dtype, total, element(x, i));
    advance(index, x.shape());
  }
  const Scalar terms = convert({.whole = x.size() / out[0].size()}, DType::i64,
                               is_float(dtype) ? DType::f64 : DType::i64);
  for (int64_t i = 0; i < out[0].size(); ++i) {
    pace();
    set_element(out[0], i,
                op.kind == mean ? combine(Opcode::div, dtype, totals[i], terms) : totals[i]);
  }
}

void run(const Prefix& op, TensorSpan in, TensorSpan out) {
  const Around around(in[0].shape(), op.axis);
  const DType dtype = in[0].dtype();
  const Opcode opcode = op.product ? Opcode::mul : Opcode::add;
  Pace pace;
  for (int64_t o = 0; o < around.outer; ++o) {
    for (int64_t i = 0; i < around.inner; ++i) {
      Scalar total = identity(opcode, dtype);
      for (int64_t e = 0; e < around.extent; ++e) {
        pace();
        const int64_t at = around.at(o, op.reverse ? around.extent - 1 - e : e, i);
        const Scalar next = combine(opcode, dtype, total, element(in[0], at));
        set_element(out[0], at, op.exclusive ? total : next);
        total = next;
      }
    }
  }
}

void run(const TopK& op, TensorSpan in, TensorSpan out) {
  const Around from(in[0].shape(), op.axis);
  const Around to(out[0].shape(), op.axis);
  const DType dtype = in[0].dtype();
  Pace pace;
  for (int64_t o = 0; o < from.outer; ++o) {
    for (int64_t i = 0; i < from.inner; ++i) {
      const auto value = [&](int64_t e) { return element(in[0], from.at(o, e, i)); };
      Dims order = iota(from.extent);
      std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        pace();
        return op.largest ? less(dtype, value(b), value(a)) : less(dtype, value(a), value(b));
      });
      for (int64_t e = 0; e < op.k; ++e) {
        pace();
        set_element(out[0], to.at(o, e, i), value(order[e]));
        out[1].as<int64_t>()[to.at(o, e, i)] = order[e];
      }
    }
  }
}

}  // namespace rabbet::plain
