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
// A prologue makes so many keys at once, which stay in the first cache.
constexpr int64_t kPieceKeys = 4096;

// The rows of a block, and the bytes of its tiles if it has any. Its keys come a piece at a time.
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
    piece_rows = std::min(rows, ceil_div(kPieceKeys, keys[1]));
    if (stage.prologue)
      piece_bytes = round_up(piece_rows * keys[1] * int64_t{sizeof(int32_t)}, kAlignment);
  }

  int64_t rows, bytes = 0, piece_rows, piece_bytes = 0;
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
    return op != nullptr && op->kind == Scatter::Kind::add && !stage.epilogue &&
           Sink::takes_result(graph, stage) &&
           (!stage.prologue || Mapper::takes(stage.prologue->as<Map>()->program)) &&
           graph.dim(stage.anchor.inputs[0], 1) <= INT32_MAX / kTreeTileRows;
  }

  static Layout layout(const Graph&, const Stage& stage, ValueId value) {
    return std::ranges::count(stage.anchor.inputs, value) > 0 ? Layout::dense : Layout::any;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const ValueIds& in = stage.anchor.inputs;
    const int64_t walks = graph.shape(in[0])[0] * graph.shape(in[2])[0];
    const TreeBlock block(graph, stage);
    Cost cost{static_cast<double>(walks) * kTreeSeconds, block.bytes + block.piece_bytes,
              constant_bytes(graph, stage)};
    if (stage.prologue) {
      cost.seconds += static_cast<double>(graph.type(in[0]).size()) *
                      Mapper::seconds_per_element(stage.prologue->as<Map>()->program);
      cost.scratch_bytes += Mapper::kUsualScratchBytes;
    }
    return cost;
  }

  explicit TreesKernel(const Site& site)
      : columns_(site.graph.shape(site.stage.anchor.inputs[0])[1]),
        nodes_(site.operand(site.stage.anchor.inputs[1])),
        trees_(site.operand(site.stage.anchor.inputs[2])),
        leaves_(site.operand(site.stage.anchor.inputs[3])),
        totals_(site.operand(site.stage.anchor.outputs[0])),
        block_(site.graph, site.stage) {
    const int64_t rows = totals_.shape[0];
    if (const std::optional<Node>& map = site.stage.prologue) {
      Mapper::fit(prologue_, map->as<Map>()->program, Mapper::operands_of(site, map->inputs, -1),
                  Mapper::Operands(1), {rows, columns_});
    } else {
      keys_ = site.operand(site.stage.anchor.inputs[0]);
    }
    tasks = site.split(cost(site.graph, site.stage, 0).seconds, ceil_div(rows, kTreeTileRows));
    scratch_bytes =
        block_.bytes + block_.piece_bytes + (prologue_ ? prologue_->scratch_bytes() : 0);
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t all = totals_.shape[0], end = cut(all, tasks, task + 1, kTreeTileRows);
    for (int64_t first = cut(all, tasks, task, kTreeTileRows); first < end; first += block_.rows) {
      const int64_t rows = std::min(block_.rows, end - first);
      totals_.dtype == DType::f32 ? run_block<float>(worker, first, rows)
                                  : run_block<double>(worker, first, rows);
    }
  }

 private:
  template <class T>
  void run_block(const Worker& worker, int64_t first, int64_t rows) const {
    T* totals = totals_.data<T>(worker) + first * totals_.shape[1];
    std::fill_n(totals, rows * totals_.shape[1], 0);
    const bool is_tiled = block_.bytes > 0 && rows >= kLeastSweptRows;
    for (int64_t row = 0; row < rows; row += block_.piece_rows) {
      const int64_t some = std::min(block_.piece_rows, rows - row);
      const int32_t* keys = keys_of(worker, first + row, some);
      is_tiled ? fill_tiles(worker, keys, row, some, row + some == rows)
               : by_rows(worker, keys, some, totals + row * totals_.shape[1]);
    }
    if (is_tiled) by_trees(worker, rows, totals);
  }

  const int32_t* keys_of(const Worker& worker, int64_t first, int64_t rows) const {
    if (!prologue_) return keys_.data<int32_t>(worker) + first * columns_;
    constexpr int64_t kSize = sizeof(int32_t);
    const Worker own = worker.after(block_.bytes);
    prologue_->run(own.after(block_.piece_bytes), first, rows, 0, columns_,
                   {own.scratch, columns_ * kSize, kSize});
    return reinterpret_cast<const int32_t*>(own.scratch);
  }

  template <class T>
  void by_trees(const Worker& worker, int64_t rows, T* totals) const {
    const auto* const tiles = reinterpret_cast<const int32_t*>(worker.scratch);
    const TreeNode* nodes = nodes_.data<TreeNode>(worker);
    const Leaves<T> leaves{leaves_.data<T>(worker), leaves_.shape[1]};
    const int64_t targets = totals_.shape[1];
    int32_t at[kMostBlockRows];
    Pace pace;
    for (int64_t tree = 0; tree < trees_.shape[0]; ++tree, pace(rows)) {
      const bool has_arrived = sweep(worker, tree, rows, at);
      for (int64_t row = 0; row < rows && !has_arrived; row += kWalkers)
        walk<true>(nodes, tiles + tile_offset(row), at + row);
      T* total = totals + trees_.data<TreeHead>(worker)[tree].first_target;
      for (int64_t row = 0; row < rows; ++row) leaves.add(nodes[at[row]], total + row * targets);
    }
  }

  template <class T>
  void by_rows(const Worker& worker, const int32_t* keys, int64_t rows, T* totals) const {
    const TreeNode* nodes = nodes_.data<TreeNode>(worker);
    const Leaves<T> leaves{leaves_.data<T>(worker), leaves_.shape[1]};
    const int64_t trees = trees_.shape[0], targets = totals_.shape[1];
    check_watch();
    Pace pace;
    for (int64_t row = 0; row < rows; ++row, pace(trees)) {
      for (int64_t tree = 0; tree < trees; tree += kWalkers) {
        const TreeHead* heads = trees_.data<TreeHead>(worker) + tree;
        const int64_t some = std::min(kWalkers, trees - tree);
        int32_t at[kWalkers];
        for (int64_t i = 0; i < kWalkers; ++i) at[i] = heads[std::min(i, some - 1)].root;
        walk<false>(nodes, keys + row * columns_, at);
        for (int64_t i = 0; i < some; ++i)
          leaves.add(nodes[at[i]], totals + row * targets + heads[i].first_target);
      }
    }
  }

  int64_t tile_offset(int64_t row) const {
    return row / kTreeTileRows * kTreeTileRows * columns_ + row % kTreeTileRows;
  }

  // `keys` are the block's from row `first` on. Its last row fills the rest of its tile.
  void fill_tiles(const Worker& worker, const int32_t* keys, int64_t first, int64_t rows,
                  bool is_last) const {
    const int64_t columns = columns_;
    const int64_t end = is_last ? round_up(first + rows, kTreeTileRows) : first + rows;
    for (int64_t row = first; row < end; ++row) {
      int32_t* to = reinterpret_cast<int32_t*>(worker.scratch) + tile_offset(row);
      const int32_t* from = keys + std::min(row - first, rows - 1) * columns;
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
                   kTreeTileRows * columns_, ceil_div(rows, kTreeTileRows), at);
    return is_whole;
  }

  int64_t columns_;
  Operand keys_, nodes_, trees_, leaves_, totals_;
  std::optional<Mapper> prologue_;
  TreeBlock block_;
};

}  // namespace

const Family kTreesFamily = Family::of<TreesKernel>();

}  // namespace rabbet::cpu
