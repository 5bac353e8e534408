// AttentionGradient over float32, a block of one head's queries at a time. With the weights p and
// ds = scale * p * (dy v' - sum of p * dy v'): dq = ds k, dk += ds' q and dv += p' dy.
// Where there are few groups, each one's blocks are cut into spans that depend on the shape alone:
// early tasks sum those, and their dk and dv are added in order.
#include "backend/cpu/simd/attention.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/families.h"
#include "backend/cpu/gradients/scratch.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/gradients.h"
#include "backend/cpu/simd/sampling.h"
#include "backend/cpu/simd/turned_products.h"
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

  // A span's sums have a row for each key: its dk and then its dv, each in whole vectors.
  int64_t dv_column() const { return round_up(depth, gemm().lanes); }
  int64_t span_pitch() const { return dv_column() + round_up(width, gemm().lanes); }
  int64_t span_floats() const { return keys * span_pitch(); }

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
        panel(take<float>(w.rows * gemm().panel)),
        weights(take<float>(w.rows * pitch)),
        slopes(take<float>(w.rows * pitch)),
        sums(take<float>(w.spans == 1 ? w.span_floats() : 0)) {}

  int64_t pitch;
  float *k, *turned_k, *turned_v, *panel;  // Packed; the last is of q or dy.
  float *weights, *slopes;                 // p and ds.
  float* sums;
};

// Of at most a block's rows.
void multiply_rows(FloatProduct product, Block first, Block result) {
  const float* a[kMostBlockQueries];
  float* c[kMostBlockQueries];
  list_addresses(static_cast<void*>(a), first.data, product.rows, first.pitch);
  list_addresses(static_cast<void*>(c), result.data, product.rows, result.pitch);
  product.a = a;
  product.c = c;
  gemm().multiply(product);
}

class AttentionGradientKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    const auto* op = node.as<AttentionGradient>();
    if (op == nullptr || graph.dtype(node.inputs[0]) != DType::f32 || !is_bare(graph, stage))
      return false;
    return !op->attention.has_mask || graph.dim(node.inputs[3], 3) == graph.dim(node.inputs[1], 2);
  }

  // Keys and values are only packed, and their gradients only copied.
  static Layout layout(const Graph& /*graph*/, const Stage& stage, ValueId value) {
    const ValueIds& inputs = stage.anchor.inputs;
    const bool is_packed = (value == inputs[1] || value == inputs[2]) && value != inputs[0] &&
                           std::find(inputs.begin() + 3, inputs.end(), value) == inputs.end();
    return is_packed || value == stage.anchor.outputs[1] || value == stage.anchor.outputs[2]
               ? Layout::any
               : Layout::rows;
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
    for (int64_t i = cut(units, early_tasks, task); i < cut(units, early_tasks, task + 1); ++i)
      sum(worker, i / work_.spans, i % work_.spans, shared_sums(worker, i));
  }

  void run(const Worker& worker, int64_t task) const override {
    const AttentionWork& w = work_;
    for (int64_t i = cut(w.groups, tasks, task); i < cut(w.groups, tasks, task + 1); ++i) {
      float* sums =
          w.spans == 1 ? AttentionRoom(w, worker.scratch).sums : shared_sums(worker, i * w.spans);
      if (w.spans == 1) sum(worker, i, 0, sums);
      const int64_t floats = w.span_floats();
      for (int64_t span = 1; span < w.spans; ++span)
        sampling().accumulate(sums, sums + span * floats, 1, true, 1, floats, 0);
      loops().copy(of_group(worker, kDk, i), float_block(sums, w.span_pitch()), w.keys, w.depth, 4);
      loops().copy(of_group(worker, kDv, i), float_block(sums + w.dv_column(), w.span_pitch()),
                   w.keys, w.width, 4);
    }
  }

 private:
  enum Role : uint8_t { kQ, kK, kV, kMask, kChoice, kLengths, kDy, kDq, kDk, kDv, kRoles };
  // Some queries of one head, which counts through the batch.
  struct Queries {
    int64_t head, first, count;
  };

  float* shared_sums(const Worker& worker, int64_t unit) const {
    return reinterpret_cast<float*>(worker.shared) + unit * work_.span_floats();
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

  void sum(const Worker& worker, int64_t group, int64_t span, float* sums) const {
    const AttentionWork& w = work_;
    const AttentionRoom room(w, worker.scratch);
    std::fill_n(sums, w.span_floats(), 0.F);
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
    const int64_t blocks = w.heads * w.blocks;
    for (int64_t i = cut(blocks, w.spans, span); i < cut(blocks, w.spans, span + 1); ++i) {
      check_watch();
      const int64_t first = cut(w.queries, w.blocks, i % w.blocks);
      const int64_t end = cut(w.queries, w.blocks, i % w.blocks + 1);
      add_block(worker, room, {group * w.heads + i / w.blocks, first, end - first}, keys, sums);
    }
  }

  int64_t seen_by(int64_t query, int64_t keys) const {
    return work_.op.causal ? std::max<int64_t>(query + 1 + keys - work_.queries, 0) : keys;
  }

  void add_block(const Worker& worker, const AttentionRoom& room, const Queries& queries,
                 int64_t keys, float* sums) const {
    const AttentionWork& w = work_;
    const Block q = of_queries(worker, kQ, queries), dy = of_queries(worker, kDy, queries);
    const Block weights = float_block(room.weights, room.pitch);
    const Block slopes = float_block(room.slopes, room.pitch);
    const int64_t rows = queries.count, seen = seen_by(queries.first + rows - 1, keys);
    const int64_t columns = std::min(round_up(seen, gemm().panel), round_up(keys, gemm().lanes));
    multiply_rows({.rows = rows, .columns = columns, .depth = w.depth, .b = room.turned_k}, q,
                  weights);
    multiply_rows({.rows = rows, .columns = columns, .depth = w.width, .b = room.turned_v}, dy,
                  slopes);
    differentiate(worker, room, queries, keys, seen);
    multiply_rows(
        {.rows = rows, .columns = w.depth, .depth = seen, .b = room.k, .b_after = keys - seen},
        slopes, of_queries(worker, kDq, queries));
    turned_products().multiply({seen,
                                w.depth,
                                rows,
                                {room.slopes, room.pitch},
                                {row_of<float>(q, 0), q.pitch / 4},
                                sums,
                                w.span_pitch(),
                                true,
                                room.panel});
    turned_products().multiply({seen,
                                w.width,
                                rows,
                                {room.weights, room.pitch},
                                {row_of<float>(dy, 0), dy.pitch / 4},
                                sums + w.dv_column(),
                                w.span_pitch(),
                                true,
                                room.panel});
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
