// The gradients of products and of sliding windows.
#include <algorithm>

#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/gradient/rules.h"

namespace rabbet {
namespace {

// From [O,size...,C/groups] to [C,size...,O/groups].
Value turned_around(Value w, int64_t groups) {
  const Extents size = w.shape().part(1, w.rank() - 1);
  const Extent outputs = w.dim(0) / groups, inputs = w.dim(-1);
  if (groups == 1) return move_axis(move_axis(w, 0, -1), -2, 0);
  if (outputs == 1 && inputs == 1) return w;
  const Value apart = reshape(w, {groups, outputs, count(size), inputs});
  return reshape(transpose(apart, {0, 3, 2, 1}),
                 joined(joined({groups * inputs}, size), {outputs}));
}

Window without_same(Window window, Value x) {
  return with_fixed_padding(std::move(window), x.shape().part(1, x.rank() - 1));
}

// The gradient by x of a Conv with these filters.
Value convolve_back(Window window, int64_t groups, Value x, Value w, Value dy) {
  w = turned_around(w, groups);
  bool is_conv = true;
  for (int64_t i = 0; i < std::ssize(window.size); ++i) {
    const int64_t reach = window.reach(i);
    window.after[i] =
        (dy.dim(i + 1) - 1) * window.strides[i] + reach - window.before[i] - x.dim(i + 1);
    is_conv =
        is_conv && window.strides[i] == 1 && window.before[i] < reach && window.after[i] < reach;
  }
  if (!is_conv) return emit(ConvTranspose{window, groups}, {dy, w});
  for (int64_t i = 0; i < std::ssize(window.size); ++i) {
    w = slice(w, i + 1, window.size[i] - 1, window.size[i], -1);
    for (Dims* amounts : {&window.before, &window.after})
      (*amounts)[i] = window.reach(i) - 1 - (*amounts)[i];
  }
  return emit(Conv{window, groups}, {dy, w});
}

// What each window of an average divides by, as [1,positions...,1].
Value divisors(const Pool& op, const Window& w, Value x, Value y) {
  Value all = literal(y, 1);
  for (int64_t i = 0; i < std::ssize(w.size); ++i) {
    const int64_t low = op.count_padding ? -w.before[i] : 0;
    const int64_t high = x.dim(i + 1) + (op.count_padding ? w.after[i] : 0);
    Dims counts(y.dim(i + 1));
    for (int64_t p = 0; p < std::ssize(counts); ++p) {
      for (int64_t k = 0; k < w.size[i]; ++k) {
        const int64_t place = p * w.strides[i] + k * w.dilations[i] - w.before[i];
        counts[p] += place >= low && place < high;
      }
    }
    if (std::ranges::count(counts, counts[0]) == std::ssize(counts)) counts.resize(1);
    all = all * along(maximum(integers(y.builder(), counts, y.dtype()), 1), i + 1, y.rank());
  }
  return all;
}

}  // namespace

void through(const MatMul& /*op*/, const Derivative& d, GradientSum& sum) {
  const Value a = widened(d.in[0]), b = widened(d.in[1]);
  if (d.operand == 0) return sum.add(summed_to(matmul(d.dy, transposed(b)), a));
  if (b.size() == b.dim(-2) * b.dim(-1))
    return sum.add_product(flattened(a, a.rank() - 1), flattened(d.dy, a.rank() - 1));
  sum.add(summed_to(matmul(transposed(a), d.dy), b));
}

Value through(const BlockMatMul& op, const Derivative& d) {
  ValueList in = d.in;
  in[0] = d.dy;
  return d.dy.builder().add(BlockGradient{{op.format, op.group}, d.x().dim(-1)}, in)[0];
}

Value through(const Conv& op, const Derivative& d) {
  const Window window = without_same(op.window, d.in[0]);
  if (d.operand == 1) return emit(FilterGradient{window, op.groups}, {widened(d.in[0]), d.dy});
  return convolve_back(window, op.groups, d.x(), widened(d.in[1]), d.dy);
}

// It is the gradient of a Conv from y to x.
Value through(const ConvTranspose& op, const Derivative& d) {
  const Value x = widened(d.in[0]);
  if (d.operand == 1)
    return turned_around(emit(FilterGradient{op.window, op.groups}, {d.dy, x}), op.groups);
  Window window = op.window;
  Extents before(x.rank()), after(x.rank());
  for (size_t i = 0; i < window.size.size(); ++i) {
    before[i + 1] = std::min<int64_t>(window.before[i], 0);
    after[i + 1] = std::min<int64_t>(window.after[i], 0);
    window.before[i] -= before[i + 1];
    window.after[i] -= after[i + 1];
  }
  return emit(Conv{window, op.groups},
              {pad(d.dy, before, after), turned_around(widened(d.in[1]), op.groups)});
}

Value through(const Pool& op, const Derivative& d) {
  const Value x = widened(d.x());
  const Window window = without_same(op.window, x);
  if (op.kind == Pool::Kind::max)
    return emit(PoolGradient{{op.kind, window, false, op.ceil}}, {x, d.dy});
  const Value ones = full(x.builder(), x.dtype(), joined(joined({x.dim(-1)}, window.size), {1}), 1);
  return convolve_back(window, x.dim(-1), x, ones, d.dy / divisors(op, window, x, d.dy));
}

// The builder merges the three operands' nodes.
Value through(const Attention& op, const Derivative& d) {
  ValueList in;
  for (const Value x : d.in) in.push_back(is_float(x.dtype()) ? widened(x) : x);
  in.push_back(d.dy);
  return d.dy.builder().add(AttentionGradient{op}, in)[d.operand];
}

}  // namespace rabbet
