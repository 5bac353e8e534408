// Attention over a cache, which is read where it lies, once for all the heads of a group.
#include "backend/cpu/simd/cache_attention.h"

#include <algorithm>
#include <cfloat>
#include <utility>

#include "backend/cpu/families.h"
#include "backend/cpu/simd/gemm.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet::cpu {
namespace {

// A row is one head of one query. So many rows' scores are at hand at once, and at most so many
// share the packing of a span.
constexpr int64_t kScoredRows = 4 * kTileRows, kMostSharingRows = 8 * kScoredRows;

// Up to so many rows, packing a span costs more than it saves.
constexpr int64_t kMostDirectRows = 8;

// The work is cut into units: some queries of one group. If there are few, threads share the spans.
struct CacheWork {
  CacheWork(const Graph& graph, const Node& node, int threads) {
    const Shape &q = graph.shape(node.inputs[0]), &v = graph.shape(node.inputs[2]);
    groups = q[0] * v[1];
    sharing = q[1] / v[1];
    queries = q[2];
    capacity = v[2];
    depth = q[3];
    width = v[3];
    unit_queries = std::clamp<int64_t>(kMostSharingRows / sharing, 1, queries);
    while (threads > 1 && units() < 2 * threads && unit_rows() > kScoredRows && unit_queries > 1)
      unit_queries = ceil_div(unit_queries, 2);
    shares_spans =
        threads > 1 && queries * sharing <= kScoredRows && groups < kAmplePieces * threads;
  }

  int64_t parts() const { return ceil_div(queries, unit_queries); }
  int64_t units() const { return groups * parts(); }
  int64_t unit_rows() const { return unit_queries * sharing; }
  int64_t spans() const { return ceil_div(capacity, kSpanKeys); }
  int64_t partial_bytes() const {
    return sizeof(PartialAttention) + 4 * round_up(width, kLineFloats);
  }

  // The scratch: packed keys, packed values, scores, one span's partial results, and the whole
  // ones. Where all rows are scored at once, the values take the keys' place, which is in the
  // cache.
  int64_t packed_bytes() const {
    return 4 * kSpanKeys * round_up(std::max(depth, width), kLineFloats);
  }
  int64_t values_at() const { return unit_rows() > kScoredRows ? packed_bytes() : 0; }
  int64_t scores_at() const { return values_at() + packed_bytes(); }
  int64_t parts_at() const {
    return scores_at() + 4 * kSpanKeys * std::min(kScoredRows, unit_rows());
  }
  int64_t wholes_at() const {
    return parts_at() + std::min(kScoredRows, unit_rows()) * partial_bytes();
  }
  int64_t scratch_bytes() const { return wholes_at() + unit_rows() * partial_bytes(); }

  // With a full cache.
  double seconds() const {
    return multiply_seconds(static_cast<double>(groups * (queries * sharing + kTileRows)) *
                            static_cast<double>(capacity * (depth + width)));
  }

  int64_t groups, sharing, queries, capacity, depth, width, unit_queries;
  bool shares_spans;
};

class CacheAttentionKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    const auto* op = node.as<CacheAttention>();
    if (op == nullptr || stage.prologue || stage.epilogue) return false;
    const ValueId k = node.inputs[1];
    const DType held = graph.dtype(k);
    return graph.dtype(node.inputs[0]) == DType::f32 && graph.size(k) > 0 &&
           (held == DType::f32 || held == DType::f16 || held == DType::bf16) &&
           (!op->has_mask || graph.dim(node.inputs[4], 3) == graph.dim(k, 2));
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::rows; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const CacheWork work(graph, stage.anchor, 1);
    return {work.seconds(), work.scratch_bytes()};
  }

  explicit CacheAttentionKernel(const Site& site)
      : op_(*site.stage.anchor.as<CacheAttention>()),
        work_(site.graph, site.stage.anchor, site.threads) {
    const Node& node = site.stage.anchor;
    q_ = site.operand(node.inputs[0]);
    k_ = site.operand(node.inputs[1]);
    v_ = site.operand(node.inputs[2]);
    lengths_ = site.operand(node.inputs[3]);
    if (op_.has_mask) mask_ = site.operand(node.inputs[4]);
    if (op_.has_slots) slots_ = site.operand(node.inputs.back());
    out_ = site.operand(node.outputs[0]);
    scratch_bytes = work_.scratch_bytes();
    const int64_t most = site.split(work_.seconds(), work_.units() * work_.spans());
    if (work_.shares_spans && most > 1) {
      early_tasks = std::min<int64_t>(most, site.threads);
      shared_bytes = work_.groups * work_.spans() * work_.unit_rows() * work_.partial_bytes();
    } else if (most > 1) {
      tasks = work_.units();
    }
  }

  void run_early(const Worker& worker, int64_t task) const override {
    int64_t all = 0;
    for (int64_t i = 0; i < work_.groups; ++i) all += unit_at(worker, i).spans();
    int64_t first = cut(all, early_tasks, task), end = cut(all, early_tasks, task + 1);
    for (int64_t i = 0; end > 0; ++i) {
      const Unit unit = unit_at(worker, i), next = unit_at(worker, (i + 1) % work_.units());
      for (int64_t s = std::max<int64_t>(first, 0); s < std::min(end, unit.spans()); ++s)
        attend(worker, unit, next, unit.first_span + s, shared_parts(worker, i, s), nullptr);
      first -= unit.spans();
      end -= unit.spans();
    }
  }

  void run(const Worker& worker, int64_t task) const override {
    std::byte* const wholes = worker.scratch + work_.wholes_at();
    for (int64_t i = cut(work_.units(), tasks, task); i < cut(work_.units(), tasks, task + 1);
         ++i) {
      const Unit unit = unit_at(worker, i), next = unit_at(worker, (i + 1) % work_.units());
      std::fill_n(wholes, unit.rows * work_.partial_bytes(), std::byte{0});
      for (int64_t row = 0; row < unit.rows; ++row) partial(wholes, row).largest = -FLT_MAX;
      for (int64_t s = 0; s < unit.spans(); ++s) {
        if (early_tasks > 0) {
          merge(wholes, shared_parts(worker, i, s), unit.rows);
        } else {
          attend(worker, unit, next, unit.first_span + s, worker.scratch + work_.parts_at(),
                 wholes);
        }
      }
      for (int64_t row = 0; row < unit.rows; ++row)
        cache_attention().finish(partial(wholes, row), work_.width,
                                 row_in(worker, out_, unit, row));
    }
  }

 private:
  struct Unit {
    int64_t batch, slot, group, first_query, rows, length;
    int64_t first_span = 0, end_span = 0;  // Of the keys that any of its queries sees.

    int64_t spans() const { return end_span - first_span; }
  };
  struct Keys {
    int64_t first, end;
  };

  Keys seen_by(const Unit& unit, int64_t row) const {
    const int64_t query = unit.first_query + row / work_.sharing;
    const int64_t end =
        op_.causal ? std::max<int64_t>(unit.length - work_.queries + query + 1, 0) : unit.length;
    return {op_.window > 0 ? std::max<int64_t>(end - op_.window, 0) : 0, end};
  }

  int64_t slot_of(const Worker& worker, int64_t batch) const {
    if (!op_.has_slots) return batch;
    return checked_index(slots_.data<int64_t>(worker)[batch * slots_.strides[0]], k_.shape[0]);
  }

  Unit unit_at(const Worker& worker, int64_t i) const {
    const int64_t group = i / work_.parts(), batch = group / k_.shape[1];
    const int64_t query = i % work_.parts() * work_.unit_queries;
    const int64_t length = lengths_.data<int32_t>(worker)[batch * lengths_.strides[0]];
    Unit unit{batch,
              slot_of(worker, batch),
              group % k_.shape[1],
              query,
              std::min(work_.unit_queries, work_.queries - query) * work_.sharing,
              std::clamp<int64_t>(length, 0, work_.capacity)};
    unit.first_span = seen_by(unit, 0).first / kSpanKeys;
    unit.end_span = ceil_div(seen_by(unit, unit.rows - 1).end, kSpanKeys);
    return unit;
  }

  float* row_in(const Worker& worker, const Operand& x, const Unit& unit, int64_t row) const {
    const int64_t head = unit.group * work_.sharing + row % work_.sharing,
                  query = unit.first_query + row / work_.sharing;
    return x.data<float>(worker) + unit.batch * x.strides[0] + head * x.strides[1] +
           query * x.strides[2];
  }

  CacheRows cached(const Worker& worker, const Operand& x, const Unit& unit, const Unit& next,
                   int64_t span) const {
    const auto size = static_cast<int64_t>(size_of(x.dtype));
    const auto at = [&](const Unit& of, int64_t key) {
      return x.data(worker) +
             (of.slot * x.strides[0] + of.group * x.strides[1] + key * x.strides[2]) * size;
    };
    const int64_t first = span * kSpanKeys, end = seen_by(unit, unit.rows - 1).end;
    return {at(unit, first),
            x.strides[2] * size,
            x.dtype,
            std::min(kSpanKeys, end - first),
            x.shape[3],
            at(unit, end),
            at(next, next.first_span * kSpanKeys)};
  }

  PartialAttention& partial(std::byte* partials, int64_t row) const {
    return *reinterpret_cast<PartialAttention*>(partials + row * work_.partial_bytes());
  }

  std::byte* shared_parts(const Worker& worker, int64_t unit, int64_t span) const {
    return worker.shared +
           (unit * work_.spans() + span) * work_.unit_rows() * work_.partial_bytes();
  }

  void merge(std::byte* wholes, std::byte* parts, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row)
      cache_attention().merge(partial(wholes, row), partial(parts, row), work_.width);
  }

  // Leaves one span's partial results in `parts`, or merges them into `wholes` if there are any.
  void attend(const Worker& worker, const Unit& unit, const Unit& next, int64_t span,
              std::byte* parts, std::byte* wholes) const {
    check_watch();
    const CacheAttentionRoutines& routines = cache_attention();
    auto* const keys = reinterpret_cast<float*>(worker.scratch);
    auto* const values = reinterpret_cast<float*>(worker.scratch + work_.values_at());
    auto* const scores = reinterpret_cast<float*>(worker.scratch + work_.scores_at());
    const CacheRows k = cached(worker, k_, unit, next, span),
                    v = cached(worker, v_, unit, next, span);
    const int64_t start = span * kSpanKeys, count = k.count;
    const bool direct = unit.rows <= kMostDirectRows && work_.depth % gemm().lanes == 0 &&
                        work_.width % gemm().lanes == 0;
    if (!direct) routines.pack_keys(k, keys);
    bool has_values = false;
    const float* queries[kScoredRows];
    float *weights[kScoredRows], *sums[kScoredRows];
    for (int64_t row = 0; row < unit.rows; row += kScoredRows) {
      const int64_t rows = std::min(kScoredRows, unit.rows - row);
      const int64_t used = std::min(count, seen_by(unit, row + rows - 1).end - start);
      if (used <= 0 || seen_by(unit, row).first >= start + count) continue;
      for (int64_t i = 0; i < rows; ++i) {
        queries[i] = row_in(worker, q_, unit, row + i);
        weights[i] = scores + i * kSpanKeys;
        sums[i] = partial(parts, i).sums();
      }
      // Whole panels, as they were packed.
      const int64_t columns = std::min(round_up(used, gemm().panel), round_up(count, gemm().lanes));
      direct ? routines.score_directly(k, rows, queries, weights)
             : gemm().multiply({rows, columns, work_.depth, queries, nullptr, keys, weights});
      for (int64_t i = 0; i < rows; ++i) {
        const Keys seen = seen_by(unit, row + i);
        const float* mask = op_.has_mask ? row_in(worker, mask_, unit, row + i) + start : nullptr;
        routines.weigh(weights[i], seen.first - start, std::min(seen.end - start, used), used,
                       static_cast<float>(op_.scale), mask, partial(parts, i));
      }
      if (direct) {
        routines.sum_directly(v, rows, weights, sums);
      } else {
        if (!std::exchange(has_values, true)) routines.pack_values(v, values);
        FloatProduct weighed{
            rows, round_up(work_.width, gemm().lanes), used, weights, nullptr, values, sums};
        weighed.b_after = count - used;
        gemm().multiply(weighed);
      }
      if (wholes != nullptr) merge(wholes + row * work_.partial_bytes(), parts, rows);
    }
  }

  CacheAttention op_;
  CacheWork work_;
  Operand q_, k_, v_, lengths_, mask_, slots_, out_;
};

}  // namespace

const Family kCacheAttentionFamily = Family::of<CacheAttentionKernel>();

}  // namespace rabbet::cpu
