// Trees, a block of rows at a time. Vectors take many rows through every node of a small tree, or
// of the top of a large one. What is left is walked, eight rows or trees side by side, so that no
// branch depends on the data and the loads overlap.
#include "ir/trees.h"

#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/trees.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kWalkers = 8, kMostBlockRows = 1024;
// A block's keys should stay in the first cache. Large forests want more rows for each tree that
// they fetch.
constexpr int64_t kTreeKeyBytes = 32 << 10, kLargeForestNodes = 1 << 16, kMostKeyBytes = 512 << 10;
// With fewer rows a tile is mostly empty, and with more columns most of it is never read.
constexpr int64_t kLeastSweptRows = 16, kMostColumnsPerTree = 4;
// For each lane of a vector: the nodes of a tree that is swept whole, and the branches of a top.
constexpr int64_t kWholeNodesPerLane = 16, kTopBranchesPerLane = 2, kMostSwept = 256;
// An estimate, for one row in one tree.
constexpr double kTreeSeconds = 4e-9;

// The rows of a block, and the bytes of its tiles if it has any.
struct TreeBlock {
  TreeBlock(const Graph& graph, const Stage& stage) {
    const ValueIds& in = stage.anchor.inputs;
    const Shape& keys = graph.shape(in[0]);
    const bool is_large = graph.shape(in[1])[0] > kLargeForestNodes;
    const int64_t tile_bytes = kTreeTileRows * keys[1] * int64_t{sizeof(int32_t)};
    const int64_t tiles = (is_large ? kMostKeyBytes : kTreeKeyBytes) / tile_bytes;
    rows = std::min({std::max<int64_t>(tiles, 2) * kTreeTileRows, kMostBlockRows, keys[0]});
    if (rows >= kLeastSweptRows && tile_bytes <= kMostKeyBytes &&
        keys[1] <= kMostColumnsPerTree * graph.shape(in[2])[0])
      bytes = ceil_div(rows, kTreeTileRows) * tile_bytes;
  }

  int64_t rows, bytes = 0;
};

// Takes kWalkers from the nodes `at` to their leaves: neighbouring rows of a tile, or else one row
// in as many trees. They stay in registers, since each load would wait for an earlier store.
template <bool kTiled>
[[gnu::noinline]] void walk(const TreeNode* nodes, const int32_t* keys, int32_t* at) {
  [&]<size_t... kWalker>(std::index_sequence<kWalker...>) {
    const TreeNode* places[] = {nodes + at[kWalker]...};
    const auto step = [&](const TreeNode*& node, size_t walker) {
      const auto column = static_cast<size_t>(node->column);
      const auto key =
          static_cast<uint32_t>(keys[kTiled ? column * kTreeTileRows + walker : column]);
      node = nodes + (static_cast<uint32_t>(node->next) + (key - node->low > node->span));
    };
    while ((places[kWalker]->span & ...) != TreeNode::kLeaf) {
      (step(places[kWalker], kWalker), ...);
      (step(places[kWalker], kWalker), ...);
    }
    ((at[kWalker] = static_cast<int32_t>(places[kWalker] - nodes)), ...);
  }(std::make_index_sequence<kWalkers>());
}

// They are added in the order of the trees, as their trainers sum.
template <class T>
struct Leaves {
  [[gnu::always_inline]] void add(const TreeNode& leaf, T* totals) const {
    if (width == 1) {
      *totals += weights[leaf.low];
      return;
    }
    for (int64_t i = 0; i < width; ++i) totals[i] += weights[leaf.low * width + i];
  }

  const T* weights;
  int64_t width;
};

class TreesKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Trees* op = stage.anchor.as<Trees>();
    return op != nullptr && op->kind == Scatter::Kind::add && is_bare(graph, stage) &&
           graph.dim(stage.anchor.inputs[0], 1) <= INT32_MAX / kTreeTileRows;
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
    for (int64_t first = cut(all, tasks, task, kTreeTileRows); first < end; first += block_.rows) {
      const int64_t rows = std::min(block_.rows, end - first);
      totals_.dtype == DType::f32 ? run_block<float>(worker, first, rows)
                                  : run_block<double>(worker, first, rows);
    }
  }

 private:
  template <class T>
  void run_block(const Worker& worker, int64_t first, int64_t rows) const {
    const int32_t* keys = keys_.data<int32_t>(worker) + first * keys_.shape[1];
    T* totals = totals_.data<T>(worker) + first * totals_.shape[1];
    std::fill_n(totals, rows * totals_.shape[1], 0);
    if (block_.bytes > 0 && rows >= kLeastSweptRows) return by_trees(worker, keys, rows, totals);
    by_rows(worker, keys, rows, totals);
  }

  template <class T>
  void by_trees(const Worker& worker, const int32_t* keys, int64_t rows, T* totals) const {
    auto* const tiles = reinterpret_cast<int32_t*>(worker.scratch);
    const TreeNode* nodes = nodes_.data<TreeNode>(worker);
    const Leaves<T> leaves{leaves_.data<T>(worker), leaves_.shape[1]};
    const int64_t columns = keys_.shape[1], targets = totals_.shape[1];
    make_tiles(keys, rows, tiles);
    int32_t at[kMostBlockRows];
    Pace pace;
    for (int64_t tree = 0; tree < trees_.shape[0]; ++tree, pace(rows)) {
      const bool has_arrived = sweep(worker, tree, rows, at);
      for (int64_t row = 0; row < rows && !has_arrived; row += kWalkers)
        walk<true>(nodes, tiles + tile_offset(row, columns), at + row);
      T* total = totals + trees_.data<TreeHead>(worker)[tree].first_target;
      for (int64_t row = 0; row < rows; ++row) leaves.add(nodes[at[row]], total + row * targets);
    }
  }

  template <class T>
  void by_rows(const Worker& worker, const int32_t* keys, int64_t rows, T* totals) const {
    const TreeNode* nodes = nodes_.data<TreeNode>(worker);
    const Leaves<T> leaves{leaves_.data<T>(worker), leaves_.shape[1]};
    const int64_t trees = trees_.shape[0], columns = keys_.shape[1], targets = totals_.shape[1];
    Pace pace;
    for (int64_t row = 0; row < rows; ++row, pace(trees)) {
      // The walk jumps about in a row, which no prefetcher follows.
      constexpr int64_t kLineKeys = 16;
      for (int64_t i = 0; row + 1 < rows && i < columns; i += kLineKeys)
        __builtin_prefetch(keys + (row + 1) * columns + i);
      for (int64_t tree = 0; tree < trees; tree += kWalkers) {
        const TreeHead* heads = trees_.data<TreeHead>(worker) + tree;
        const int64_t some = std::min(kWalkers, trees - tree);
        int32_t at[kWalkers];
        for (int64_t i = 0; i < kWalkers; ++i) at[i] = heads[std::min(i, some - 1)].root;
        walk<false>(nodes, keys + row * columns, at);
        for (int64_t i = 0; i < some; ++i)
          leaves.add(nodes[at[i]], totals + row * targets + heads[i].first_target);
      }
    }
  }

  static int64_t tile_offset(int64_t row, int64_t columns) {
    return row / kTreeTileRows * kTreeTileRows * columns + row % kTreeTileRows;
  }

  void make_tiles(const int32_t* keys, int64_t rows, int32_t* tiles) const {
    const int64_t columns = keys_.shape[1];
    for (int64_t row = 0; row < round_up(rows, kTreeTileRows); ++row) {
      int32_t* to = tiles + tile_offset(row, columns);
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

  Operand keys_, nodes_, trees_, leaves_, totals_;
  TreeBlock block_;
};

}  // namespace

const Family kTreesFamily = Family::of<TreesKernel>();

}  // namespace rabbet::cpu
