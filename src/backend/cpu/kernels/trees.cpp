// Trees, a block of rows at a time. Vectors take many rows through every node of a small tree, or
// of the top of a large one. What is left is walked, many rows or trees side by side, so that no
// branch depends on the data and the loads overlap.
#include "ir/trees.h"

#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/trees.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kMostWalkers = 1024;
// A block's keys should stay in the first cache. Large forests want more rows for each tree that
// they fetch.
constexpr int64_t kTreeKeyBytes = 32 << 10, kLargeForestNodes = 1 << 16, kMostKeyBytes = 512 << 10;
// With fewer rows a tile is mostly empty.
constexpr int64_t kLeastSweptRows = 16;
// For each lane of a vector: the nodes of a tree that is swept whole, and the branches of a top.
constexpr int64_t kWholeNodesPerLane = 16, kTopBranchesPerLane = 2, kMostSwept = 256;
// An estimate, for one row in one tree.
constexpr double kTreeSeconds = 4e-9;

// The rows of a block, and the bytes of its tiles.
struct TreeBlock {
  TreeBlock(const Graph& graph, const Stage& stage) {
    const Shape& keys = graph.shape(stage.anchor.inputs[0]);
    const bool is_large = graph.dim(stage.anchor.inputs[1], 0) > kLargeForestNodes;
    const int64_t tile_bytes = kTreeTileRows * keys[1] * int64_t{sizeof(int32_t)};
    const int64_t tiles = (is_large ? kMostKeyBytes : kTreeKeyBytes) / tile_bytes;
    rows = std::min({std::max<int64_t>(tiles, 2) * kTreeTileRows, kMostWalkers, keys[0]});
    if (rows >= kLeastSweptRows && tile_bytes <= kMostKeyBytes)
      bytes = ceil_div(rows, kTreeTileRows) * tile_bytes;
  }

  int64_t rows, bytes = 0;
};

// Each stands for one row in one tree.
struct Walkers {
  // Takes the first `count` to their leaves. Those that have arrived drop out of the list.
  void finish(const TreeNode* nodes, const int32_t* keys, int64_t count) {
    int32_t moving[kMostWalkers];
    int64_t left = 0;
    for (int32_t i = 0; i < count; ++i) {
      moving[left] = i;
      left += nodes[at[i]].span != TreeNode::kLeaf;
    }
    while (left > 0) {
      int64_t kept = 0;
      for (int64_t k = 0; k < left; ++k) {
        const int32_t i = moving[k];
        const TreeNode& node = nodes[at[i]];
        at[i] =
            node.next + (static_cast<uint32_t>(keys[row[i] + node.column]) - node.low > node.span);
        moving[kept] = i;
        kept += node.span != TreeNode::kLeaf;
      }
      left = kept;
    }
  }

  int32_t at[kMostWalkers + kTreeTileRows];
  int32_t row[kMostWalkers];  // Where its keys start.
};

class TreesKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Trees* op = stage.anchor.as<Trees>();
    return op != nullptr && op->kind == Scatter::Kind::add && is_bare(graph, stage) &&
           graph.dim(stage.anchor.inputs[0], 1) <= INT32_MAX / kMostWalkers;
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::dense; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const ValueIds& in = stage.anchor.inputs;
    const int64_t walks = graph.shape(in[0])[0] * graph.shape(in[2])[0];
    return {static_cast<double>(walks) * kTreeSeconds, TreeBlock(graph, stage).bytes,
            constant_bytes(graph, stage)};
  }

  explicit TreesKernel(const Site& site)
      : keys_(site.operand(site.stage.anchor.inputs[0])),
        nodes_(site.operand(site.stage.anchor.inputs[1])),
        trees_(site.operand(site.stage.anchor.inputs[2])),
        leaves_(site.operand(site.stage.anchor.inputs[3])),
        totals_(site.operand(site.stage.anchor.outputs[0])),
        block_(site.graph, site.stage) {
    tasks = site.split(cost(site.graph, site.stage, 0).seconds,
                       ceil_div(keys_.shape[0], kTreeTileRows));
    scratch_bytes = block_.bytes;
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t all = keys_.shape[0], end = cut(all, tasks, task + 1, kTreeTileRows);
    for (int64_t first = cut(all, tasks, task, kTreeTileRows); first < end; first += block_.rows)
      run_block(worker, first, std::min(block_.rows, end - first));
  }

 private:
  void run_block(const Worker& worker, int64_t first, int64_t rows) const {
    const int64_t columns = keys_.shape[1], trees = trees_.shape[0];
    const int32_t* keys = keys_.data<int32_t>(worker) + first * columns;
    const bool sweeps = block_.bytes > 0 && rows >= kLeastSweptRows;
    if (sweeps) make_tiles(keys, rows, reinterpret_cast<int32_t*>(worker.scratch));
    const auto row_bytes = totals_.shape[1] * static_cast<int64_t>(size_of(totals_.dtype));
    std::byte* totals = totals_.data(worker) + first * row_bytes;
    std::memset(totals, 0, rows * row_bytes);

    const int64_t group = sweeps ? 1 : std::min(kMostWalkers / rows, trees);
    Walkers walkers;
    for (int64_t i = 0, row = 0; i < group * rows; ++i, row = row + 1 == rows ? 0 : row + 1)
      walkers.row[i] = static_cast<int32_t>(row * columns);
    const TreeHead* heads = trees_.data<TreeHead>(worker);
    Pace pace;
    for (int64_t tree = 0; tree < trees; tree += group) {
      const int64_t some = std::min(group, trees - tree);
      for (int64_t t = 0; t < some && !sweeps; ++t)
        std::fill_n(walkers.at + t * rows, rows, heads[tree + t].root);
      if (!sweeps || !sweep(worker, tree, rows, walkers.at))
        walkers.finish(nodes_.data<TreeNode>(worker), keys, some * rows);
      if (totals_.dtype == DType::f32) {
        add_leaves(worker, {heads + tree, heads + tree + some}, walkers.at, rows,
                   reinterpret_cast<float*>(totals));
      } else {
        add_leaves(worker, {heads + tree, heads + tree + some}, walkers.at, rows,
                   reinterpret_cast<double*>(totals));
      }
      pace(some * rows);
    }
  }

  void make_tiles(const int32_t* keys, int64_t rows, int32_t* tiles) const {
    const int64_t columns = keys_.shape[1];
    for (int64_t row = 0; row < round_up(rows, kTreeTileRows); ++row) {
      int32_t* to = tiles + row / kTreeTileRows * kTreeTileRows * columns + row % kTreeTileRows;
      const int32_t* from = keys + std::min(row, rows - 1) * columns;
      for (int64_t column = 0; column < columns; ++column)
        to[column * kTreeTileRows] = from[column];
    }
  }

  // True if all rows have reached their leaves.
  bool sweep(const Worker& worker, int64_t tree, int64_t rows, int32_t* at) const {
    const TreeHead* heads = trees_.data<TreeHead>(worker);
    const TreeNode* nodes = nodes_.data<TreeNode>(worker);
    const int32_t root = heads[tree].root;
    const int64_t end = tree + 1 < trees_.shape[0] ? heads[tree + 1].root : nodes_.shape[0];
    const TreeRoutines& routines = tree_routines();
    const bool is_whole = end - root <= kWholeNodesPerLane * routines.lanes;
    const int64_t most = is_whole ? kMostSwept : kTopBranchesPerLane * routines.lanes - 1;
    constexpr uint32_t kTopBit = 1U << 31;
    SweptNode branches[kMostSwept];
    int64_t count = 0;
    for (int32_t i = root; i < end && count < most; ++i) {
      const auto& [low, span, column, next] = nodes[i];
      branches[count] = {static_cast<int32_t>(low ^ kTopBit), static_cast<int32_t>(span ^ kTopBit),
                         static_cast<int32_t>(column * kTreeTileRows), i, next};
      count += span != TreeNode::kLeaf;
    }
    routines.sweep(branches, count, reinterpret_cast<const int32_t*>(worker.scratch),
                   kTreeTileRows * keys_.shape[1], ceil_div(rows, kTreeTileRows), at);
    return is_whole;
  }

  // In the order of the trees, as their trainers sum.
  template <class T>
  void add_leaves(const Worker& worker, std::span<const TreeHead> heads, const int32_t* at,
                  int64_t rows, T* totals) const {
    const TreeNode* nodes = nodes_.data<TreeNode>(worker);
    const T* leaves = leaves_.data<T>(worker);
    const int64_t width = leaves_.shape[1], targets = totals_.shape[1];
    for (const TreeHead& head : heads) {
      T* total = totals + head.first_target;
      for (const int32_t* end = at + rows; at != end && width == 1; ++at, total += targets)
        *total += leaves[nodes[*at].low];
      for (const int32_t* end = at + rows; at != end && width > 1; ++at, total += targets) {
        const T* leaf = leaves + nodes[*at].low * width;
        for (int64_t i = 0; i < width; ++i) total[i] += leaf[i];
      }
    }
  }

  Operand keys_, nodes_, trees_, leaves_, totals_;
  TreeBlock block_;
};

}  // namespace

const Family kTreesFamily = Family::of<TreesKernel>();

}  // namespace rabbet::cpu
