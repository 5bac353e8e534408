// Pools, resizing, and moves between space and depth or batch.
#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/common/resampling.h"
#include "formats/tflite/ops/windows.h"

namespace rabbet::tflite {
namespace {

Value pooled(const Call& call, Value x, Pool::Kind kind) {
  const Window window = make_window({call.integer("filter_h"), call.integer("filter_w")},
                                    {call.integer("stride_h"), call.integer("stride_w")});
  return pool(x, {kind, padded(window, x.shape(), pads_same(call))});
}

template <Pool::Kind kind>
Results pool_2d(const Call& call) {
  const Value y = pooled(call, call[0], kind);
  if (call.choice("activation") == 0) return y;
  return call.activated(is_float(y.dtype()) ? y : operand_of(call.input(0), y).real());
}

Results l2_pool_2d(const Call& call) {
  return call.activated(sqrt(pooled(call, call[0] * call[0], Pool::Kind::average)));
}

// MediaPipe's pair passes each maximum's row-major place in its window, as a float.
struct StructPool : StructOptions {
  explicit StructPool(const Call& call)
      : StructOptions(call, 5),
        window(make_window({fields[3], fields[2]}, {fields[1], fields[0]})) {}
  Value activated(Value x) const { return activate(x, static_cast<int>(fields[4])); }
  Window window;
};

Results max_pool_with_argmax(const Call& call) {
  const StructPool options(call);
  const Window window = padded(options.window, call[0].shape(), options.same);
  const Value y = pool(call[0], {Pool::Kind::max, window});
  const Value x =
      pad(call[0], {0, window.before[0], window.before[1], 0},
          {0, window.after[0], window.after[1], 0}, PadMode::constant, literal(y, -INFINITY));
  spend_nodes(count(window.size), 4);
  Value place = literal(y, 0);
  for (int64_t i = count(window.size) - 1; i >= 0; --i) {
    const Value rows = slice(x, 1, i / window.size[1], y.dim(1), window.strides[0]);
    const Value taps = slice(rows, 2, i % window.size[1], y.dim(2), window.strides[1]);
    place = where(equal(taps, y), static_cast<double>(i), place);
  }
  return {options.activated(y), cast(place, call.output(1).type.dtype)};
}

Results max_unpool(const Call& call) {
  const Window window = StructPool(call).window;
  if (window.size != window.strides) {
    refuse("the window {} must equal the strides {}", text(window.size), text(window.strides));
  }
  const Shape shape = of_rank(call[0], 4).shape();
  const int64_t height = window.size[0], width = window.size[1];
  const Shape cells{shape[0] * shape[1], 1, shape[2], 1, shape[3]};
  const Value places =
      reshape(positions(call.builder(), height * width, 0, 1, DType::i32), {height, 1, width, 1});
  const Value chosen = equal(reshape(cast(call[1], DType::i32), cells), places);
  return reshape(where(chosen, reshape(call[0], cells), 0),
                 {shape[0], checked_mul(shape[1], height), checked_mul(shape[2], width), shape[3]});
}

// Coordinates are worked out in float32, which decides where ties fall.
Resampling sampled(const Call& call, int64_t axis, int64_t size, Filter::Kind kind) {
  const int64_t extent = call.stored(0).dim(axis);
  if (size < 1 || extent < 1) fail("cannot resize an extent of {} to {}", extent, size);
  const bool corners = call.flag("align_corners");
  const int64_t ends = corners && size > 1 ? 1 : 0;
  const float step = static_cast<float>(extent - ends) / static_cast<float>(size - ends);
  const float half = call.flag("half_pixel_centers") ? 0.5F : 0.0F;
  spend_table(size, sizeof(double));
  std::vector<double> coordinates(size);
  for (int64_t i = 0; i < size; ++i) {
    const float at = (static_cast<float>(i) + half) * step;
    coordinates[i] = kind == Filter::Kind::linear ? at - half : corners ? std::round(at) : at;
  }
  return resampling(axis, extent, coordinates, {.kind = kind, .skips_unweighted = true});
}

template <Filter::Kind kind>
Results resize_image(const Call& call) {
  const Value x = of_rank(call[0], 4);
  const Dims size = call.integers(1);
  if (size.size() != 2) fail("the size must be a height and a width, but is {}", text(size));
  if (size == Dims{x.dim(1), x.dim(2)}) return x;
  const std::array axes{sampled(call, 1, size[0], kind), sampled(call, 2, size[1], kind)};
  if (kind == Filter::Kind::nearest || is_float(x.dtype())) return resize(x, axes);
  return saturate(map(Opcode::round, resize(cast(x, DType::f32), axes)), x.dtype());
}

int64_t blocks_in(int64_t extent, int64_t block) {
  if (block < 1 || extent % block != 0) fail("blocks of {} do not divide {}", block, extent);
  return extent / block;
}

Results space_to_depth(const Call& call) {
  const Value x = of_rank(call[0], 4);
  const int64_t block = call.integer("block_size");
  const int64_t height = blocks_in(x.dim(1), block), width = blocks_in(x.dim(2), block);
  const Value cut = reshape(x, {x.dim(0) * height, block, width, checked_mul(block, x.dim(3))});
  return reshape(transpose(cut, {0, 2, 1, 3}),
                 {x.dim(0), height, width, checked_mul(block, cut.dim(3))});
}

Results depth_to_space(const Call& call) {
  const Value x = of_rank(call[0], 4);
  const int64_t block = call.integer("block_size");
  const int64_t depth = blocks_in(blocks_in(x.dim(3), block), block);
  const Value cut = reshape(x, {x.dim(0) * x.dim(1), x.dim(2), block, block * depth});
  return reshape(transpose(cut, {0, 2, 1, 3}),
                 {x.dim(0), checked_mul(x.dim(1), block), checked_mul(x.dim(2), block), depth});
}

// The block's extents, and the amounts before and after each axis of x.
struct Blocks {
  explicit Blocks(const Call& call) : size(call.integers(1)) {
    const Dims amounts = call.integers(2);
    if (amounts.size() != 2 * size.size()) {
      fail("the block {} does not match the amounts {}", text(size), text(amounts));
    }
    before = after = Dims(of_rank(call[0], std::ssize(size) + 2).rank());
    // [N,H,block,W,block,C] to [block,block,N,H,W,C]
    order.assign(2 * size.size() + 2, 0);
    order.back() = std::ssize(order) - 1;
    for (int64_t i = 0; i < std::ssize(size); ++i) {
      before[i + 1] = amounts[2 * i];
      after[i + 1] = amounts[2 * i + 1];
      order[i] = 2 * i + 2;
      order[size.size() + 1 + i] = 2 * i + 1;
    }
  }
  Dims size, before, after, order;
};

Results space_to_batch(const Call& call) {
  const Blocks blocks(call);
  const Value x =
      pad(call[0], blocks.before, blocks.after, PadMode::constant, call.operand(0).zero);
  Shape cut{x.dim(0)}, shape = x.shape();
  for (size_t i = 0; i < blocks.size.size(); ++i) {
    shape[i + 1] = blocks_in(shape[i + 1], blocks.size[i]);
    shape[0] = checked_mul(shape[0], blocks.size[i]);
    cut.insert(cut.end(), {shape[i + 1], blocks.size[i]});
  }
  cut.push_back(x.dim(-1));
  return reshape(transpose(reshape(x, cut), blocks.order), shape);
}

Results batch_to_space(const Call& call) {
  Blocks blocks(call);
  Shape cut = blocks.size, shape = call[0].shape();
  shape[0] = blocks_in(shape[0], count(blocks.size));
  cut.insert(cut.end(), shape.begin(), shape.end());
  for (size_t i = 1; i <= blocks.size.size(); ++i) {
    shape[i] = checked_mul(shape[i], blocks.size[i - 1]);
    blocks.before[i] = checked_mul(blocks.before[i], -1);
    blocks.after[i] = checked_mul(blocks.after[i], -1);
  }
  const Value whole = reshape(transpose(reshape(call[0], cut), inverse(blocks.order)), shape);
  return pad(whole, blocks.before, blocks.after);
}

using enum Domain;
constexpr Options kPool{5, "padding stride_w stride_h filter_w filter_h activation"};
constexpr Operator kImageTable[] = {
    {"AVERAGE_POOL_2D", pool_2d<Pool::Kind::average>, kPool, either},
    {"MAX_POOL_2D", pool_2d<Pool::Kind::max>, kPool, either},
    {"L2_POOL_2D", l2_pool_2d, kPool},
    {"RESIZE_BILINEAR",
     resize_image<Filter::Kind::linear>,
     {15, "new_height new_width align_corners half_pixel_centers"},
     numbers},
    {"RESIZE_NEAREST_NEIGHBOR",
     resize_image<Filter::Kind::nearest>,
     {74, "align_corners half_pixel_centers"},
     either},
    {"SPACE_TO_DEPTH", space_to_depth, {19, "block_size"}, stored},
    {"DEPTH_TO_SPACE", depth_to_space, {94, "block_size"}, stored},
    {"SPACE_TO_BATCH_ND", space_to_batch, {}, stored},
    {"BATCH_TO_SPACE_ND", batch_to_space, {}, stored},
    {"MaxPoolingWithArgmax2D", max_pool_with_argmax, kCustom},
    {"MaxUnpooling2D", max_unpool, kCustom},
};

}  // namespace

Operators image_operators() { return kImageTable; }

}  // namespace rabbet::tflite
