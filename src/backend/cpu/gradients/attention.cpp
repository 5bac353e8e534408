// AttentionGradient over float32, a block of one head's queries at a time. With the weights p and
// ds = scale * p * (dy v' - sum of p * dy v'): dq = ds k, dk += ds' q and dv += p' dy.
// Where there are few groups, each one's blocks are cut into spans that depend on the shape alone:
// early tasks sum those, and their dk and dv are added in order.
#include "backend/cpu/simd/attention.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/families.h"
#include "backend/cpu/gradients/pixels.h"
#include "backend/cpu/gradients/scratch.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/gradients.h"
#include "backend/cpu/simd/sampling.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// A block's queries are the depth of two products, and its scores should stay in the cache.
constexpr int64_t kMostBlockQueries = 22 * kTileRows, kLeastBlockQueries = 8 * kTileRows;
constexpr int64_t kNearScores = 3 << 13;
// Lower blocks leave out more of the keys that a causal query does not see.
constexpr int64_t kMostCausalQueries = 11 * kTileRows;
// Groups are cut until there are so many spans, or their sums would have more floats than this.
constexpr int64_t kAmpleSpans = 8, kMostSpanSums = 1 << 20;
// An estimate: what is done to a score between the products takes as long as so many of them.
constexpr int64_t kScoreInProducts = 40;

struct AttentionWork {
  AttentionWork(const Graph& graph, const Node& node)
      : op(node.as<AttentionGradient>()->attention) {
    const Shape &q = graph.shape(node.inputs[0]), &v = graph.shape(node.inputs[2]);
    groups = v[0] * v[1];
    heads = q[1] / v[1];
    queries = q[2];
    keys = v[2];
    depth = q[3];
    width = v[3];
    const int64_t most = std::clamp(kNearScores / keys, kLeastBlockQueries,
                                    op.causal ? kMostCausalQueries : kMostBlockQueries);
    blocks = ceil_div(queries, most);
    rows = ceil_div(queries, blocks);
    while (groups * spans < kAmpleSpans && 2 * spans <= heads * blocks &&
           (groups * spans % 2 == 1 || 2 * groups * spans * span_floats() <= kMostSpanSums))
      spans *= 2;
    const double seen = op.causal && keys <= queries ? 0.5 : 1;
    seconds =
        multiply_seconds(seen * static_cast<double>(groups * heads * queries) *
                         static_cast<double>(keys * (3 * depth + 2 * width + kScoreInProducts)));
  }

  int64_t span_floats() const { return keys * (depth + width); }

  Attention op;
  int64_t groups, heads;  // Those of all the batch, and those of one group.
  int64_t queries, keys, depth, width;
  int64_t blocks, rows;  // Of one head, and the queries of the largest.
  int64_t spans = 1;     // Of one group.
  double seconds;
};

struct AttentionRoom : Shelves {
  AttentionRoom(const AttentionWork& w, std::byte* scratch)
      : Shelves(scratch),
        pitch(odd_lines(w.keys)),
        k(take<float>(packed_size(w.keys, w.depth))),
        turned_k(take<float>(packed_size(w.depth, w.keys))),
        turned_v(take<float>(packed_size(w.width, w.keys))),
        block(take<float>(packed_size(w.rows, std::max(w.depth, w.width)))),
        weights(take<float>(w.rows * pitch)),
        slopes(take<float>(w.rows * pitch)),
        a(take<const float*>(std::max(w.keys, w.rows))),
        c(take<float*>(std::max(w.keys, w.rows))),
        offsets(take<int32_t>(w.rows)) {}

  // c = a b, or c += a' b where a has this room's pitch.
  void multiply(FloatProduct product, Block first, Block result, bool is_turned = false) const {
    list_addresses(static_cast<void*>(a), first.data, product.rows,
                   is_turned ? first.step : first.pitch);
    list_addresses(static_cast<void*>(c), result.data, product.rows, result.pitch);
    product.a = a;
    product.c = c;
    product.offsets = is_turned ? offsets : nullptr;
    product.residual = is_turned ? c : nullptr;
    gemm().multiply(product);
  }

  int64_t pitch;
  float *k, *turned_k, *turned_v, *block;  // Packed; the last holds a block of q or dy.
  float *weights, *slopes;                 // p and ds.
  const float** a;
  float** c;
  int32_t* offsets;
};

class AttentionGradientKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    const auto* op = node.as<AttentionGradient>();
    if (op == nullptr || graph.dtype(node.inputs[0]) != DType::f32 || !is_bare(graph, stage))
      return false;
    const Extent keys = graph.dim(node.inputs[1], 2);
    return keys < INT32_MAX / kMostBlockQueries &&
           (!op->attention.has_mask || graph.dim(node.inputs[3], 3) == keys);
  }

  // Keys and values are only packed.
  static Layout layout(const Graph& /*graph*/, const Stage& stage, ValueId value) {
    const ValueIds& inputs = stage.anchor.inputs;
    const bool is_packed = (value == inputs[1] || value == inputs[2]) && value != inputs[0] &&
                           std::find(inputs.begin() + 3, inputs.end(), value) == inputs.end();
    return is_packed ? Layout::any : Layout::rows;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const AttentionWork work(graph, stage.anchor);
    return {work.seconds, AttentionRoom(work, nullptr).bytes(), constant_bytes(graph, stage)};
  }

  explicit AttentionGradientKernel(const Site& site) : work_(site.graph, site.stage.anchor) {
    const Node& node = site.stage.anchor;
    for (size_t i = 0; i + 1 < node.inputs.size(); ++i) values_[i] = site.operand(node.inputs[i]);
    if (work_.op.has_lengths) values_[kLengths] = values_[node.inputs.size() - 2];
    values_[kDy] = site.operand(node.inputs.back());
    for (size_t i = 0; i < node.outputs.size(); ++i)
      values_[kDq + i] = site.operand(node.outputs[i]);
    const int64_t units = work_.groups * work_.spans;
    tasks = site.split(work_.seconds, units);
    if (work_.spans > 1) {
      early_tasks = tasks;
      tasks = std::min(tasks, work_.groups);
      shared_bytes = units * work_.span_floats() * 4;
    }
    scratch_bytes = AttentionRoom(work_, nullptr).bytes();
  }

  void run_early(const Worker& worker, int64_t task) const override {
    const int64_t units = work_.groups * work_.spans;
    for (int64_t i = cut(units, early_tasks, task); i < cut(units, early_tasks, task + 1); ++i) {
      const auto [dk, dv] = shared_sums(worker, i);
      sum(worker, i / work_.spans, i % work_.spans, dk, dv);
    }
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t groups = work_.groups, spans = work_.spans;
    for (int64_t group = cut(groups, tasks, task); group < cut(groups, tasks, task + 1); ++group) {
      const Block dk = of_group(worker, kDk, group), dv = of_group(worker, kDv, group);
      if (spans == 1) {
        sum(worker, group, 0, dk, dv);
        continue;
      }
      const auto [all_dk, all_dv] = shared_sums(worker, group * spans);
      auto* sums = row_of<float>(all_dk, 0);
      const int64_t floats = work_.span_floats();
      for (int64_t span = 1; span < spans; ++span)
        sampling().accumulate(sums, sums + span * floats, 1, true, 1, floats, 0);
      loops().copy(dk, all_dk, work_.keys, work_.depth, 4);
      loops().copy(dv, all_dv, work_.keys, work_.width, 4);
    }
  }

 private:
  enum Role : uint8_t { kQ, kK, kV, kMask, kChoice, kLengths, kDy, kDq, kDk, kDv, kRoles };
  // Some queries of one head, which counts through the batch.
  struct Queries {
    int64_t head, first, count;
  };

  std::pair<Block, Block> shared_sums(const Worker& worker, int64_t unit) const {
    const float* dk = reinterpret_cast<float*>(worker.shared) + unit * work_.span_floats();
    return {float_block(dk, work_.depth), float_block(dk + work_.keys * work_.depth, work_.width)};
  }

  // The rows from `row` on, of a head that counts through a batch with so many `heads` in each.
  Block rows_of(const Worker& worker, Role role, int64_t head, int64_t heads, int64_t row) const {
    const Operand& x = values_[role];
    const int64_t size = role == kChoice ? 1 : 4;
    const int64_t offset =
        head / heads * x.strides[0] + head % heads * x.strides[1] + row * x.strides[2];
    return {x.data(worker) + offset * size, x.strides[2] * size,
            x.shape[3] == 1 ? size : x.strides[3] * size};
  }
  Block of_group(const Worker& worker, Role role, int64_t group) const {
    return rows_of(worker, role, group, values_[kK].shape[1], 0);
  }
  Block of_queries(const Worker& worker, Role role, const Queries& queries) const {
    return rows_of(worker, role, queries.head, values_[kQ].shape[1], queries.first);
  }

  void sum(const Worker& worker, int64_t group, int64_t span, Block dk, Block dv) const {
    const AttentionWork& w = work_;
    const AttentionRoom room(w, worker.scratch);
    static constexpr float kZero = 0;
    loops().copy(dk, float_block(&kZero, 0, 0), w.keys, w.depth, 4);
    loops().copy(dv, float_block(&kZero, 0, 0), w.keys, w.width, 4);
    int64_t keys = w.keys;
    if (w.op.has_lengths) {
      const Operand& lengths = values_[kLengths];
      const int64_t batch = group / values_[kK].shape[1];
      keys =
          std::clamp<int64_t>(lengths.data<int32_t>(worker)[batch * lengths.strides[0]], 0, keys);
    }
    const Block k = of_group(worker, kK, group), v = of_group(worker, kV, group);
    pack_panels(room.k, k, keys, w.depth);
    pack_panels(room.turned_k, {k.data, k.step, k.pitch}, w.depth, keys);
    pack_panels(room.turned_v, {v.data, v.step, v.pitch}, w.width, keys);
    list_offsets({1, 1, 1, w.rows}, {0, 0, 0, room.pitch}, room.offsets);
    const int64_t blocks = w.heads * w.blocks;
    for (int64_t i = cut(blocks, w.spans, span); i < cut(blocks, w.spans, span + 1); ++i) {
      check_watch();
      const int64_t first = cut(w.queries, w.blocks, i % w.blocks);
      const int64_t end = cut(w.queries, w.blocks, i % w.blocks + 1);
      add_block(worker, room, {group * w.heads + i / w.blocks, first, end - first}, keys, dk, dv);
    }
  }

  int64_t seen_by(int64_t query, int64_t keys) const {
    return work_.op.causal ? std::max<int64_t>(query + 1 + keys - work_.queries, 0) : keys;
  }

  void add_block(const Worker& worker, const AttentionRoom& room, const Queries& queries,
                 int64_t keys, Block dk, Block dv) const {
    const AttentionWork& w = work_;
    const Block q = of_queries(worker, kQ, queries), dy = of_queries(worker, kDy, queries);
    const Block weights = float_block(room.weights, room.pitch);
    const Block slopes = float_block(room.slopes, room.pitch);
    const int64_t rows = queries.count, seen = seen_by(queries.first + rows - 1, keys);
    const int64_t columns = std::min(round_up(seen, gemm().panel), round_up(keys, gemm().lanes));
    room.multiply({.rows = rows, .columns = columns, .depth = w.depth, .b = room.turned_k}, q,
                  weights);
    room.multiply({.rows = rows, .columns = columns, .depth = w.width, .b = room.turned_v}, dy,
                  slopes);
    differentiate(worker, room, queries, keys, seen);
    room.multiply(
        {.rows = rows, .columns = w.depth, .depth = seen, .b = room.k, .b_after = keys - seen},
        slopes, of_queries(worker, kDq, queries));
    if (seen == 0) return;
    pack_panels(room.block, q, rows, w.depth);
    room.multiply({.rows = seen, .columns = w.depth, .depth = rows, .b = room.block}, slopes, dk,
                  true);
    pack_panels(room.block, dy, rows, w.width);
    room.multiply({.rows = seen, .columns = w.width, .depth = rows, .b = room.block}, weights, dv,
                  true);
  }

  // Turns the first `size` of each row of q k' into p, and of dy v' into ds.
  void differentiate(const Worker& worker, const AttentionRoom& room, const Queries& queries,
                     int64_t keys, int64_t size) const {
    const Attention& op = work_.op;
    const Block none(nullptr, 0, 0);
    const Block mask = op.has_mask ? of_queries(worker, kMask, queries) : none;
    const Block choice = op.has_choice ? of_queries(worker, kChoice, queries) : none;
    const auto masking = [&](int64_t i) {
      return ScoreMask{static_cast<float>(op.scale), row_of<float>(mask, i),
                       row_of<uint8_t>(choice, i)};
    };
    float shares[kMostBlockQueries];
    for (int64_t i = 0; i < queries.count; ++i) {
      float* weights = room.weights + i * room.pitch;
      shares[i] = scores().weigh(weights, seen_by(queries.first + i, keys), size, masking(i));
      if (op.guarded && std::isnan(shares[i])) {
        std::fill_n(weights, size, 0.F);
        shares[i] = 0;
      }
    }
    for (int64_t i = 0; i < queries.count; ++i) {
      gradients().softmax(room.weights + i * room.pitch, room.slopes + i * room.pitch, size,
                          shares[i], masking(i));
    }
  }

  AttentionWork work_;
  std::array<Operand, kRoles> values_;
};

}  // namespace

const Family kAttentionGradientFamily = Family::of<AttentionGradientKernel>();

}  // namespace rabbet::cpu
