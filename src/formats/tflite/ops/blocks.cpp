// Moves of blocks between space and depth or batch.
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

int64_t blocks_in(int64_t extent, int64_t block) {
  if (block < 1 || extent % block != 0) fail("blocks of {} do not divide {}", block, extent);
  return extent / block;
}

Results space_to_depth(const Call& call) {
  const Value x = of_rank(call[0], 4);
  const int64_t block = call.option(kSpaceToDepthOptions.block_size);
  const int64_t height = blocks_in(x.dim(1), block), width = blocks_in(x.dim(2), block);
  const Value cut = reshape(x, {x.dim(0) * height, block, width, checked_mul(block, x.dim(3))});
  return reshape(transpose(cut, {0, 2, 1, 3}),
                 {x.dim(0), height, width, checked_mul(block, cut.dim(3))});
}

Results depth_to_space(const Call& call) {
  const Value x = of_rank(call[0], 4);
  const int64_t block = call.option(kDepthToSpaceOptions.block_size);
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

constexpr Operator kBlocksTable[] = {
    {"SPACE_TO_DEPTH", 26, space_to_depth, &kSpaceToDepthOptions, Domain::stored},
    {"DEPTH_TO_SPACE", 5, depth_to_space, &kDepthToSpaceOptions, Domain::stored},
    {"SPACE_TO_BATCH_ND", 38, space_to_batch, nullptr, Domain::stored},
    {"BATCH_TO_SPACE_ND", 37, batch_to_space, nullptr, Domain::stored},
};

}  // namespace

const Operators kBlocks = kBlocksTable;

}  // namespace rabbet::tflite
