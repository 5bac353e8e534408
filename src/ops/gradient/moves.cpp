// The gradients of primitives that move and pick elements.
#include <algorithm>

#include "base/allowance.h"
#include "ir/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/gradient/rules.h"

namespace rabbet {
namespace {

Value zeros_for(Value dy, const Extents& shape) { return full(dy.builder(), dy.dtype(), shape, 0); }

Value padded_along(Value x, int64_t axis, Extent before, Extent after) {
  Extents front(x.rank()), back(x.rank());
  front[axis] = before;
  back[axis] = after;
  return pad(x, front, back);
}

// With step - 1 zeros between neighbours.
Value spread_along(Value x, int64_t axis, int64_t step) {
  Extents shape = x.shape();
  shape[axis] *= step;
  const Value wide = reshape(padded_along(unsqueeze(x, axis + 1), axis + 1, 0, step - 1), shape);
  return slice(wide, axis, 0, shape[axis] - (step - 1));
}

// Zeros of x's shape, to which dy[A...,indices,B...] is added at those indices of the axis.
Value added_at(Value x, int64_t axis, Value indices, Value dy) {
  Extents shape = x.shape();
  shape[axis] = indices.size();
  const Value rows = move_axis(reshape(dy, shape), axis, 0);
  shape = rows.shape();
  shape[0] = x.dim(axis);
  const Value sums =
      emit(Scatter{Scatter::Kind::add}, {zeros_for(dy, shape), reshape(indices, {-1}), rows});
  return move_axis(sums, 0, axis);
}

// The tables with which a Resize takes `outputs` back to `inputs`.
ValueList transposed_tables(Value indices, Value weights, int64_t inputs) {
  const int64_t taps = indices.dim(1);
  const Dims sources = need_integers(indices);
  const std::vector<double> factors = need_reals(weights);
  Dims used(inputs);
  for (const int64_t source : sources) ++used[source];
  const int64_t most = std::max<int64_t>(std::ranges::max(used), 2);  // One tap would only copy.
  spend_table(checked_mul(inputs, most), 2 * sizeof(double));
  Dims back(inputs * most);
  std::vector<double> shares(back.size());
  std::ranges::fill(used, 0);
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    const int64_t entry = sources[i] * most + used[sources[i]]++;
    std::fill_n(&back[entry], most - entry % most, i / taps);
    shares[entry] = taps == 1 ? 1 : factors[i];
  }
  Builder& builder = indices.builder();
  return {reshape(integers(builder, back, DType::i32), {inputs, most}),
          reshape(reals(builder, shares), {inputs, most})};
}

}  // namespace

void through(const View& op, const Derivative& d, GradientSum& sum) {
  const Value x = d.x();
  Dims repeated;
  for (int64_t i = 0; i < d.dy.rank(); ++i) {
    if (op.axes[i] < 0 || op.steps[i] == 0) repeated.push_back(i);
  }
  const Value once = rabbet::sum(d.dy, repeated);
  // The operand's axes in their order, each running forward.
  View back{Extents(x.rank(), 1), Dims(x.rank(), -1), Dims(x.rank()), Extents(once.rank())};
  Extents starts = op.starts;
  Dims steps(x.rank(), 1);
  for (int64_t i = 0; i < once.rank(); ++i) {
    const int64_t axis = op.axes[i];
    if (axis < 0) continue;
    const Extent last = once.dim(i) - 1;
    const bool flips = op.steps[i] < 0 && last > 0;
    back.shape[axis] = once.dim(i);
    back.axes[axis] = i;
    back.steps[axis] = flips ? -1 : 1;
    if (last > 0) steps[axis] = std::abs(op.steps[i]);
    if (!flips) continue;
    back.starts[i] = last;
    starts[axis] += last * op.steps[i];
  }
  Value dx = emit(std::move(back), {once});
  int64_t sliced = -1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (steps[axis] > 1) dx = spread_along(dx, axis, steps[axis]);
    if (dx.dim(axis) == x.dim(axis)) continue;
    if (sliced < 0) {
      sliced = axis;
    } else {
      dx = padded_along(dx, axis, starts[axis], x.dim(axis) - starts[axis] - dx.dim(axis));
    }
  }
  sliced < 0 ? sum.add(dx) : sum.add_slice(sliced, starts[sliced], dx);
}

Value through(const Reshape& /*op*/, const Derivative& d) { return reshape(d.dy, d.x().shape()); }

Value through(const Pad& op, const Derivative& d) {
  Value dx = d.dy;
  for (int64_t axis = 0; axis < dx.rank(); ++axis)
    dx = slice(dx, axis, op.before[axis], d.x().dim(axis));
  return dx;
}

Value through(const Gather& op, const Derivative& d) {
  return added_at(d.x(), op.axis, d.in[1], d.dy);
}

Value through(const Scatter& op, const Derivative& d) {
  using enum Scatter::Kind;
  const Value indices = d.in[1], data = widened(d.in[0]), updates = widened(d.in[2]);
  const auto scattered = [&](Scatter::Kind kind, Value to, Value rows) {
    return emit(Scatter{kind}, {to, indices, rows});
  };
  const auto for_operand = [&](Value x) { return d.operand == 0 ? x : gather(x, indices, 0); };
  if (op.kind == add) return for_operand(d.dy);
  if (op.kind == replace) {
    if (d.operand == 0) return scattered(replace, d.dy, zeros_for(d.dy, updates.shape()));
    // Of several updates to one row, the last counts.
    const Value order = positions(d.dy.builder(), indices.size(), 0, 1, DType::i32);
    const Value last = scattered(replace, broadcast_to(literal(order, 0), {data.dim(0)}), order);
    return where(along(equal(for_operand(last), order), 0, d.dy.rank()), for_operand(d.dy), 0);
  }
  const Value x = widened(d.x());
  if (op.kind == mul) {  // As for a Reduce.
    const auto are_zero = [](Value v) { return cast(equal(v, 0), v.dtype()); };
    const auto nonzero = [](Value v) { return where(equal(v, 0), 1, v); };
    const Value zeros = for_operand(scattered(add, are_zero(data), are_zero(updates)));
    const Value rest = for_operand(d.dy * scattered(mul, nonzero(data), nonzero(updates)));
    return where(equal(zeros, are_zero(x)), rest / nonzero(x), 0);
  }
  // Equal extremes share.
  const Value y = widened(d.out[0]);
  const Value sharers = scattered(add, cast(equal(data, y), y.dtype()),
                                  cast(equal(updates, gather(y, indices, 0)), y.dtype()));
  return where(equal(x, for_operand(y)), for_operand(d.dy / sharers), 0);
}

Value through(const TopK& op, const Derivative& d) {
  return scatter_elements(zeros_for(d.dy, d.x().shape()), d.out[1], d.dy, op.axis,
                          Scatter::Kind::add);
}

// The axes are independent, so a table's own may be taken to come last.
Value through(const Resize& op, const Derivative& d) {
  const auto with_taps = [](Value table, int64_t axis, Value like) {
    Extents shape(like.rank() + 1, 1);
    std::ranges::copy(table.shape(), shape.begin() + axis);
    return reshape(cast(table, like.dtype()), shape);
  };
  Value x = widened(d.in[0]), dx = d.dy;
  const size_t own = (d.operand - 1) / 2;
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const int64_t axis = op.axes[i];
    const Value indices = d.in[1 + 2 * i], weights = d.in[2 + 2 * i];
    if (d.operand > 0) {
      if (i != own) x = emit(Resize{{axis}}, {x, indices, weights});
    } else if (indices.constant() && weights.constant()) {
      const ValueList back = transposed_tables(indices, weights, x.dim(axis));
      dx = emit(Resize{{axis}}, {dx, back[0], back[1]});
    } else {
      Extents shape = dx.shape();
      shape[axis] = x.dim(axis);
      const Value shares =
          indices.dim(1) == 1 ? dx : unsqueeze(dx, axis + 1) * with_taps(weights, axis, dx);
      dx = added_at(zeros_for(dx, shape), axis, indices, shares);
    }
  }
  if (d.operand == 0) return dx;
  const int64_t axis = op.axes[own];
  const Value terms = unsqueeze(dx, axis + 1) * gather(x, d.in[d.operand - 1], axis);
  return cast(reshape(summed_to(terms, with_taps(d.x(), axis, dx)), d.x().shape()), DType::f32);
}

}  // namespace rabbet
