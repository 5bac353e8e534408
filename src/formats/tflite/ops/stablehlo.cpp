// The StableHLO operators that converters leave in a file where TFLite has none to match.
#include <algorithm>

#include "base/allowance.h"
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

// The options that gather and scatter have in common.
struct WindowAxes {
  template <class Options>
  WindowAxes(const Call& call, const Options& options)
      : window(call.option(options.window_axes)),
        collapsed(call.option(options.collapsed_axes)),
        start(call.option(options.start_axes)),
        index_vector(call.option(options.index_vector_dim)) {}

  Dims window, collapsed, start;
  int64_t index_vector;
};

// The axes below `rank` that `axes` lacks.
Dims others(const Dims& axes, int64_t rank) {
  check_rank(axes.size());
  Dims rest = iota(rank);
  std::erase_if(rest, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  if (std::ssize(rest) + std::ssize(axes) != rank)
    fail("{} are not axes of rank {}", text(axes), rank);
  return rest;
}

// Gather and scatter both place a window on the operand at each start that the indices hold.
// This is the indices' axes followed by the window's; `order` takes the file's layout to it.
class PlacedWindows {
 public:
  PlacedWindows(const Call& call, const WindowAxes& axes)
      : operand_(call[0]), start_axes_(axes.start) {
    const Value indices = cast(call[1], DType::i64);
    starts_ = axes.index_vector == indices.rank() ? unsqueeze(indices, -1)
                                                  : move_axis(indices, axes.index_vector, -1);
    kept = others(axes.collapsed, operand_.rank());
    if (kept.size() != axes.window.size() || starts_.dim(-1) != std::ssize(start_axes_)) {
      fail("the axes do not fit {} and indices {}", text(operand_.shape()), text(indices.shape()));
    }
    order = others(axes.window, starts_.rank() - 1 + std::ssize(kept));
    order.insert(order.end(), axes.window.begin(), axes.window.end());
  }

  // Each element's coordinate on an axis of the operand. With `clamped`, windows are moved to fit.
  Value coordinate(int64_t axis, int64_t extent, bool clamped) const {
    Shape shape = starts_.shape();
    shape.pop_back();
    const int64_t place = std::ssize(shape) + (std::ranges::find(kept, axis) - kept.begin());
    shape.resize(order.size(), 1);
    Value at = full(operand_.builder(), DType::i64, shape, 0);
    if (const auto found = std::ranges::find(start_axes_, axis); found != start_axes_.end()) {
      at = reshape(pick(starts_, -1, found - start_axes_.begin()), shape);
    }
    if (clamped) at = clamp(at, 0, static_cast<double>(operand_.dim(axis) - extent));
    if (place == std::ssize(order)) return at;
    return at + positions(at.builder(), extent, place, std::ssize(order));
  }

  Dims kept;  // The operand's axes that a window has.
  Dims order;

 private:
  Value operand_, starts_;
  Dims start_axes_;
};

Results gather_windows(const Call& call) {
  const PlacedWindows windows(call, {call, kStablehloGatherOptions});
  const Dims sizes = call.option(kStablehloGatherOptions.slice_sizes);
  if (std::ssize(sizes) != call[0].rank()) fail("slice_sizes {} lacks an axis", text(sizes));
  check_tensor(call[0].dtype(), sizes);
  std::vector<Value> coordinates;
  for (int64_t axis = 0; axis < call[0].rank(); ++axis) {
    coordinates.push_back(windows.coordinate(axis, sizes[axis], true));
  }
  const Value y = gather(reshape(call[0], {-1}), flat_index(coordinates, call[0].shape()), 0);
  return transpose(y, inverse(windows.order));
}

Scatter::Kind combination(const Call& call) {
  const auto& subgraphs = call.model().subgraphs;
  const int64_t index = call.option(kStablehloScatterOptions.body);
  const SubgraphDef& body = subgraphs[checked(index, subgraphs.size(), "subgraph")];
  if (body.nodes.empty() && body.inputs.size() == 2 && body.outputs == Dims{body.inputs[1]}) {
    return Scatter::Kind::replace;
  }
  const std::string_view type = body.nodes.size() == 1 ? body.nodes[0].type : std::string_view();
  if (type == "STABLEHLO_ADD") return Scatter::Kind::add;
  if (type == "STABLEHLO_MULTIPLY") return Scatter::Kind::mul;
  if (type == "STABLEHLO_MAXIMUM") return Scatter::Kind::max;
  if (type == "STABLEHLO_MINIMUM") return Scatter::Kind::min;
  refuse("the update must replace, add, multiply, or take the maximum or the minimum");
}

// Updates that fall outside go to an extra element, which is dropped.
Results scatter_windows(const Call& call) {
  const PlacedWindows windows(call, {call, kStablehloScatterOptions});
  const Value x = call[0], updates = transpose(call[2], windows.order);
  Value flat = full(call.builder(), DType::i64, {}, 0), inside = equal(flat, 0);
  int64_t window_axis = updates.rank() - std::ssize(windows.kept);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent =
        std::ranges::count(windows.kept, axis) ? updates.dim(window_axis++) : Extent(1);
    const Value at = windows.coordinate(axis, extent, false);
    inside = inside & (at >= 0) & (at < static_cast<double>(x.dim(axis)));
    flat = flat * static_cast<double>(x.dim(axis)) + at;
  }
  const Value rows =
      broadcast_to(where(inside, flat, static_cast<double>(x.size())), updates.shape());
  const Value y = emit(Scatter{combination(call)}, {pad(reshape(x, {-1}), {0}, {1}),
                                                    reshape(rows, {-1}), reshape(updates, {-1})});
  return reshape(slice(y, 0, 0, x.size()), x.shape());
}

// Puts gaps[axis] + `more` copies of `fill` between neighbours.
Value spaced(Value x, const Dims& gaps, int64_t more, Value fill) {
  if (std::ssize(gaps) > x.rank())
    fail("the spacing {} does not fit {}", text(gaps), text(x.shape()));
  for (int64_t axis = 0; axis < std::ssize(gaps); ++axis) {
    const int64_t gap = checked_add(gaps[axis], more);
    if (gap < 0) fail("the spacing {} is too small", text(gaps));
    if (gap == 0 || x.dim(axis) == 0) continue;
    Shape shape = x.shape();
    shape[axis] = checked_mul(shape[axis], checked_add(gap, 1));
    Dims none(x.rank() + 1), after = none;
    after[axis + 1] = gap;
    x = pad(unsqueeze(x, axis + 1), none, after, PadMode::constant, fill);
    x = slice(reshape(x, shape), axis, 0, shape[axis] - gap);
  }
  return x;
}

Results dilate(const Call& call) {
  return spaced(call[0], call.integers(1), -1, reshape(call[2], {}));
}

Results pad_with_gaps(const Call& call) {
  const auto& options = kStablehloPadOptions;
  const Value fill = reshape(call[1], {});
  return pad(spaced(call[0], call.option(options.interior), 0, fill), call.option(options.low),
             call.option(options.high), PadMode::constant, fill);
}

constexpr Operator kStablehloTable[] = {
    {"STABLEHLO_GATHER", 201, gather_windows, &kStablehloGatherOptions, Domain::stored},
    {"STABLEHLO_SCATTER", 190, scatter_windows, &kStablehloScatterOptions},
    {"STABLEHLO_PAD", 195, pad_with_gaps, &kStablehloPadOptions, Domain::stored},
    {"DILATE", 203, dilate, nullptr, Domain::stored},
};

}  // namespace

const Operators kStablehlo = kStablehloTable;

}  // namespace rabbet::tflite
