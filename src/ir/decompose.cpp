// Each composite in simpler primitives: the fallback of a backend without its kernel, and its
// oracle.
#include <limits>

#include "base/error.h"
#include "ir/blocks.h"
#include "ir/cache_step.h"
#include "ir/counted.h"
#include "ir/sample.h"
#include "ir/trees.h"
#include "ir/value_ops.h"
#include "ir/window_gradients.h"

namespace rabbet {
namespace {

using enum Reduce::Kind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Sums and exponentials overflow in the narrow float types.
Value widen(Value x) { return x.dtype() == DType::f64 ? x : cast(x, DType::f32); }

Value lower(const Quantize&, std::span<const Value> in) {
  const DType dtype = in[2].dtype();
  const Value steps = widen(in[0] / in[1]);
  const Value zero = cast(in[2], steps.dtype());
  return saturate((is_float(dtype) ? steps : map(Opcode::round, steps)) + zero, dtype);
}

Value lower(const Dequantize&, std::span<const Value> in) {
  const Value scale = widen(in[1]);
  return cast((cast(in[0], scale.dtype()) - cast(in[2], scale.dtype())) * scale, in[1].dtype());
}

Value lower(const Softmax& op, std::span<const Value> in) {
  const Value x = widen(in[0]);
  const Value shifted = x - reduce(max, x, {op.axis});
  const Value total = reduce(sum, exp(shifted), {op.axis});
  return cast(op.log ? shifted - log(total) : exp(shifted) / total, in[0].dtype());
}

Value lower(const Norm& op, std::span<const Value> in) {
  Value x = widen(in[0]);
  if (op.center) x = x - reduce(mean, x, op.axes);
  return cast(x / sqrt(reduce(mean, x * x, op.axes) + op.epsilon), in[0].dtype());
}

// The flat position in `data` of each element that `indices` name. One that is out of range is sent
// to the first position beyond the tensor, which fails the run.
Value flat_places(Value data, Value indices, int64_t axis) {
  Builder& builder = data.builder();
  const auto wide = [](Value x) { return cast(x, DType::i64); };
  Value line = integer_scalar(builder, 0), stride = integer_scalar(builder, 1), place, exists;
  for (int64_t i = data.rank() - 1; i >= 0; --i) {
    const Value extent = wide(counted(builder, data.dim(i)));
    if (i == axis) {
      const Value index = where(indices < 0, wide(indices) + extent, wide(indices));
      exists = (index >= 0) & (index < extent);
      place = index * stride;
    } else {
      line = line + wide(counted_positions(builder, indices.dim(i), i, data.rank())) * stride;
    }
    stride = stride * extent;
  }
  const Value flat = where(exists, place + line, stride);
  return data.size() <= INT32_MAX ? cast(flat, DType::i32) : flat;
}

Value lower(const GatherElements& op, std::span<const Value> in) {
  return emit(Gather{0}, {reshape(in[0], {in[0].size()}), flat_places(in[0], in[1], op.axis)});
}

// A start that is out of range stays so, or takes the last of its rows there.
Value lower(const ScatterRuns&, std::span<const Value> in) {
  const Extent all = in[0].dim(0), run = in[2].dim(1);
  const Value given = minimum(cast(in[1], DType::i64), all);
  const Value start = where(given < 0, given + (all - run + 1), given);
  const Value rows = unsqueeze(where(start < 0, all, start), 1) + positions(given.builder(), run);
  Extents shape = in[0].shape();
  shape[0] = rows.size();
  return emit(Scatter{Scatter::Kind::replace},
              {in[0], reshape(rows, {shape[0]}), reshape(in[2], shape)});
}

Value lower(const ScatterElements& op, std::span<const Value> in) {
  const auto flat = [](Value x) { return reshape(x, {x.size()}); };
  const Value places = flat_places(in[0], in[1], op.axis);
  return reshape(emit(Scatter{op.kind}, {flat(in[0]), flat(places), flat(in[2])}), in[0].shape());
}

Value swapped(Value x) { return transpose(x, {0, 1, 3, 2}); }

// What an Attention and its gradient have in common.
struct Scores {
  Scores(const Attention& op, std::span<const Value> in) : op(op), in(in) {
    Builder& builder = in[0].builder();
    const Extent queries = in[0].dim(2), keys = in[1].dim(2);
    Value scores = apart(matmul(grouped(widen(in[0])), swapped(widen(in[1])))) * op.scale;
    if (op.has_choice) scores = where(in[4], scores, 0);
    if (op.has_mask) scores = scores + widen(in[3]);
    key = counted_positions(builder, keys, 3);
    length = counted(builder, keys);
    if (op.has_lengths) {
      length = minimum(along(in.back(), 0, 4), length);
      scores = where(key < length, scores, -kInfinity);
    }
    if (op.causal) {
      const Value query = counted_positions(builder, queries, 2);
      const Value seen = key <= query + length - counted(builder, queries);
      scores = scores + where(seen, literal(scores, 0), -kInfinity);
    }
    weights = softmax(scores, 3);
    if (op.guarded) weights = where(equal(weights, weights), weights, 0);
  }

  // The heads of a group become more rows of its queries.
  Value grouped(Value x) const {
    const Extent groups = in[1].dim(1);
    return reshape(x, {x.dim(0), groups, x.dim(1) / groups * x.dim(2), x.dim(3)});
  }
  Value apart(Value x) const {
    return reshape(x, {x.dim(0), in[0].dim(1), in[0].dim(2), x.dim(3)});
  }
  // Keys or values, with zeros for those that are not read.
  Value read(Value x) const {
    return op.has_lengths ? where(along(key, 2, 4) < length, widen(x), 0) : widen(x);
  }

  const Attention& op;
  std::span<const Value> in;
  Value key, length, weights;
};

Value lower(const Attention& op, std::span<const Value> in) {
  const Scores s(op, in);
  return cast(s.apart(matmul(s.grouped(s.weights), s.read(in[2]))), in[0].dtype());
}

std::vector<Value> attention_gradients(const Attention& op, std::span<const Value> in) {
  const Scores s(op, in.first(in.size() - 1));
  const Value dy = s.grouped(widen(in.back()));
  const Value by_weights = s.apart(matmul(dy, swapped(s.read(in[2]))));
  Value by_scores = s.weights * (by_weights - reduce(sum, s.weights * by_weights, {3})) * op.scale;
  by_scores = s.grouped(op.has_choice ? where(in[4], by_scores, 0) : by_scores);
  const DType dtype = in[0].dtype();
  return {cast(s.apart(matmul(by_scores, s.read(in[1]))), dtype),
          cast(matmul(swapped(by_scores), s.grouped(widen(in[0]))), dtype),
          cast(matmul(swapped(s.grouped(s.weights)), dy), dtype)};
}

Value lower(const FilterGradient& op, std::span<const Value> in) {
  return multiply_windows(op, in[0], in[1]);
}

Value lower(const PoolGradient& op, std::span<const Value> in) {
  return scatter_to_maxima(op.pool.window, in[0], in[1]);
}

Value lower(const BlockGradient& op, std::span<const Value> in) {
  const Value w = decode_blocks(block_operands(op.blocks, op.depth, in));
  return cast(matmul(cast(in[0], DType::f32), w), in[0].dtype());
}

Value lower(const CacheAttention& op, std::span<const Value> in) {
  const Value q = widen(in[0]);
  const auto own = [&](Value x) {
    return cast(op.has_slots ? gather(x, in.back(), 0) : x, q.dtype());
  };
  const Value k = own(in[1]), v = own(in[2]);
  Builder& builder = q.builder();
  const Value length = minimum(along(in[3], 0, 4), counted(builder, k.dim(2)));
  const Value query = counted_positions(builder, q.dim(2), 2);
  const Value last = op.causal ? query + length - counted(builder, q.dim(2)) : length - 1;
  if (!op.has_mask && op.window == 0) {
    const Attention plain{.scale = op.scale, .has_lengths = true, .causal = op.causal};
    return cast(where(last < 0, 0, emit(plain, {q, k, v, in[3]})), in[0].dtype());
  }
  const Value key = counted_positions(builder, k.dim(2), 3);
  Value seen = key <= last;
  if (op.window > 0)
    seen = seen & (key > last - counted(builder, std::min<Extent>(op.window, k.dim(2))));
  const Value mask = where(seen, op.has_mask ? widen(in[4]) : literal(q, 0), -kInfinity);
  const Attention masked{.scale = op.scale, .has_mask = true, .has_lengths = true};
  const Value blind = equal(reduce(max, mask, {3}), -kInfinity);
  return cast(where(blind, 0, emit(masked, {q, k, v, mask, in[3]})), in[0].dtype());
}

Value lower(const BlockMatMul& op, std::span<const Value> in) {
  return decode_and_multiply(op, in);
}

Value lower(const Projection& op, std::span<const Value> in) {
  using Scaling = Projection::Scaling;
  Value x = reduce(sum, widen(in[0]), {0}, false);
  if (op.scaling == Scaling::norm) x = norm(x, {-1}, op.epsilon, false);
  if (op.scaling != Scaling::none) x = x * in.back();
  ValueList operands{x};
  operands.append(in.begin() + 1, in.end() - (op.scaling == Scaling::none ? 0 : 1));
  const Value y = op.blocks.format != nullptr
                      ? decode_and_multiply({op.blocks.format, op.blocks.group}, operands)
                      : matmul(x, transpose(widen(in[1]), {1, 0}));
  if (!op.gate) return y;
  const int64_t half = y.dim(-1) / 2;
  return emit(Map{*op.gate}, {slice(y, -1, 0, half), slice(y, -1, half, half)});
}

Value lower(const Sample&, std::span<const Value> in) { return sort_and_draw(in[0], in[1]); }

Value lower(const Trees& op, std::span<const Value> in) { return descend_by_levels(op, in); }

}  // namespace

std::vector<Value> decompose(const Op& op, std::span<const Value> operands) {
  if (const auto* step = std::get_if<CacheStep>(&op)) return write_and_attend(*step, operands);
  if (const auto* back = std::get_if<AttentionGradient>(&op))
    return attention_gradients(back->attention, operands);
  return {std::visit(
      [&](const auto& composite) -> Value {
        if constexpr (requires { lower(composite, operands); }) return lower(composite, operands);
        fail("{} is not a composite", name_of(op));
      },
      op)};
}

}  // namespace rabbet
