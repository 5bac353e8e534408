// Pooling.
#include "formats/onnx/ops/pools.h"

#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/windows.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/windows.h"

namespace rabbet::onnx {
namespace {

constexpr int64_t kMostSlices = 32;

// No kernel pools float64, but Maps take it: one axis at a time, the maximum of a slice for each
// tap.
Value max_of_slices(Value x, const Window& window, const Extents& output) {
  for (int64_t i = 0; i < std::ssize(output); ++i) {
    constexpr int64_t kNodesPerTap = 2;
    spend_nodes(window.size[i], kNodesPerTap);
    Extents before(x.rank()), after(x.rank());
    before[i + 2] = window.before[i];
    after[i + 2] =
        (output[i] - 1) * window.strides[i] + window.reach(i) - window.before[i] - x.dim(i + 2);
    const Value padded = pad(x, before, after, PadMode::constant, literal(x, -HUGE_VAL));
    for (int64_t k = 0; k < window.size[i]; ++k) {
      const Value tap = slice(padded, i + 2, k * window.dilations[i], output[i], window.strides[i]);
      x = k == 0 ? tap : maximum(x, tap);
    }
  }
  return x;
}

Results average_pool(const Call& call) { return pooled(call, call[0], Pool::Kind::average); }

// Where in x, counted over the whole tensor, each element of y comes from.
Value max_positions(const Call& call, Value x, Value y) {
  const Dims input = spatial_extents(x), output = spatial_extents(y);
  const Window window = window_of(call, input);
  const int64_t taps = count(window.size), planes = x.dim(0) * x.dim(1), pixels = count(input);
  // A tap in the padding repeats the window's last real one, which does not change the first
  // maximum.
  Dims table = tap_positions(window, input, output);
  for (auto row = table.begin(); row != table.end(); row += taps) {
    std::fill(std::remove(row, row + taps, -1), row + taps, *std::max_element(row, row + taps));
  }
  // The longer of the two axes is the inner one, along which vectors lie.
  const int64_t outputs = count(output);
  const Value by_output =
      reshape(integers(call.builder, table, pixels <= INT32_MAX ? DType::i32 : DType::i64),
              {outputs, taps});
  const bool taps_inside = taps > outputs;
  const Value windows =
      gather(reshape(x, {planes, pixels}), taps_inside ? by_output : transposed(by_output), 1);
  const Value tap = reduce(Reduce::Kind::argmax, windows, {taps_inside ? 2 : 1}, false);
  Value found = gather(reshape(by_output, {outputs * taps}),
                       tap + positions(call.builder, outputs) * taps, 0);
  if (call.flag("storage_order")) {
    Dims reversed = iota(std::ssize(input));
    std::reverse(reversed.begin(), reversed.end());
    const Value column_major = reshape(positions(call.builder, pixels), permuted(input, reversed));
    found = gather(reshape(transpose(column_major, reversed), {pixels}), found, 0);
  }
  return reshape(cast(found, DType::i64) + positions(call.builder, planes, 0, 2) * pixels,
                 y.shape());
}

Results max_pool(const Call& call) {
  const Value y = pooled(call, call[0], Pool::Kind::max);
  return {y, call.wants(1) ? max_positions(call, call[0], y) : Value()};
}

Results channels_last_max_pool(const Call& call) {
  return channels_last(pooled(call, channels_first(call[0]), Pool::Kind::max));
}

// The indices count within `output_shape`, which exporters give as the shape that was pooled.
Results max_unpool(const Call& call) {
  const Value x = call[0];
  Extents extents = spatial_extents(x);
  const Window window = with_fixed_padding(window_of(call, extents), extents);
  for (size_t i = 0; i < extents.size(); ++i) {
    extents[i] = checked_add(checked_mul(extents[i] - 1, window.strides[i]),
                             window.size[i] - window.before[i] - window.after[i]);
  }
  const Extents shape =
      call.optional(2) ? need_extents(call[2]) : joined({x.dim(0), x.dim(1)}, extents);
  expect_size(shape.size(), x.rank(), "output_shape");
  return reshape(
      emit(Scatter{Scatter::Kind::replace}, {full(call.builder, x.dtype(), {count(shape)}, 0),
                                             reshape(call[1], {x.size()}), reshape(x, {x.size()})}),
      shape);
}

double exponent_of(const Call& call) {
  return call.opset < 2 ? call.real("p", 2) : static_cast<double>(call.integer("p", 2));
}

// A window's sum is the average over it, times the number of elements that were averaged.
Results lp_pool(const Call& call) {
  const Value x = call[0];
  const double p = exponent_of(call);
  const Value averages = pooled(call, map(Opcode::pow, {abs(x), p}), Pool::Kind::average);
  const Dims input = spatial_extents(x), output = spatial_extents(averages);
  const Window window = window_of(call, input);
  const Dims table = tap_positions(window, input, output);
  const Value inside =
      reshape(integers(call.builder, table), joined(output, {count(window.size)})) >= 0;
  return map(Opcode::pow, {averages * sum(cast(inside, x.dtype()), {-1}, false), 1 / p});
}

template <Reduce::Kind kind>
Results global_pool(const Call& call) {
  return reduce(kind, call[0], axes_between(2, call[0].rank()));
}

Results global_lp_pool(const Call& call) {
  const double p = exponent_of(call);
  const Value powers = map(Opcode::pow, {abs(call[0]), p});
  return map(Opcode::pow, {sum(powers, axes_between(2, powers.rank())), 1 / p});
}

constexpr Operator kPoolsTable[] = {
    {"AveragePool", average_pool, 1,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"GlobalAveragePool", global_pool<Reduce::Kind::mean>, 1},
    {"GlobalLpPool", global_lp_pool, 1, "p"},
    {"GlobalMaxPool", global_pool<Reduce::Kind::max>, 1},
    {"LpPool", lp_pool, 1, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MaxPool", max_pool, 1,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxUnpool", max_unpool, 3, "kernel_shape pads strides"},
    {"com.microsoft.NhwcMaxPool", channels_last_max_pool, 1,
     "auto_pad ceil_mode dilations kernel_shape pads strides"},
};

}  // namespace

const Operators kPools = kPoolsTable;

Value pooled(const Call& call, Value x, Pool::Kind kind) {
  const bool ceil = call.flag("ceil_mode") && !call.string("auto_pad").starts_with("SAME");
  const Extents input = spatial_extents(x);
  Window window = window_of(call, input);
  // Exporters and ONNX Runtime count positions with a division that rounds toward zero. So a window
  // that overhangs the padded input by less than a stride has one, as if there were more padding.
  double counted = 1;  // The share of its taps that lie in the file's own padded input.
  for (size_t i = 0; i < input.size() && !ceil && window.same == Window::Same::no; ++i) {
    const Extent padded = window.before[i] + input[i] + window.after[i];
    const Extent overhang = window.reach(i) - padded;
    if (input[i] == 0 || overhang <= 0 || overhang >= window.strides[i]) continue;
    window.after[i] += overhang;
    counted *= static_cast<double>(ceil_div(padded, window.dilations[i])) / window.size[i];
  }
  const Pool op{kind, std::move(window), call.flag("count_include_pad"), ceil};
  const Value y = channels_first(pool(channels_last(x), op));
  if (x.dtype() == DType::f64 && kind == Pool::Kind::max && y.size() > 0 && x.size() > 0 &&
      std::ranges::max(op.window.size) <= kMostSlices) {
    return max_of_slices(x, with_fixed_padding(op.window, input), spatial_extents(y));
  }
  // From opset 19 on, an average does not count the overhang.
  return op.count_padding && call.opset >= 19 ? scaled(y, 1 / counted) : y;
}

}  // namespace rabbet::onnx
