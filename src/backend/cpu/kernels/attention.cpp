// Attention over float32 or bfloat16, a few queries at a time, so that their scores never leave the
// cache. Scores and results are float32.
#include <algorithm>
#include <cmath>

#include "backend/cpu/bf16/panels.h"
#include "backend/cpu/families.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/simd/attention.h"
#include "backend/cpu/simd/cache_attention.h"
#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/sampling.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// So many queries' scores are at hand at once: whole tiles, few enough to stay in the cache.
constexpr int64_t kQueries = 4 * kTileRows, kBf16Queries = 2 * kBf16Side;
// So few read keys and values where they lie, since packing those would take longer.
constexpr int64_t kMostDirectQueries = 8;
// Estimates: packing a head's keys and values takes as long as so many queries, and the softmax of
// a score as long as so many products.
constexpr int64_t kPackingInQueries = 6, kSoftmaxInProducts = 24;

bool reads_bf16(const Graph& graph, const Node& node) {
  return graph.dtype(node.inputs[0]) == DType::bf16;
}

// The scratch, in floats: packed keys, packed values, scores, and lined-up rows of bfloat16.
struct AttentionScratch {
  AttentionScratch(const Graph& graph, const Node& node) {
    const Shape& k = graph.shape(node.inputs[1]);
    const bool narrow = reads_bf16(graph, node);
    const auto packed = [&](int64_t depth, int64_t columns) {
      return round_up(narrow ? bf16_packed_size(depth, columns) / 2 : packed_size(depth, columns),
                      kLineFloats);
    };
    queries = narrow ? kBf16Queries : kQueries;
    pitch = round_up(k[2], gemm().lanes);
    values = packed(k[3], k[2]);
    scores = values + packed(k[2], graph.shape(node.inputs[2])[3]);
    lined = scores + queries * pitch;
    end = lined + (narrow ? bf16_lined_bytes(queries, std::max(k[2], k[3])) / 4 : 0);
  }
  int64_t queries, pitch, values, scores, lined, end;
};

void prefetch_row(const float* row, int64_t size) {
  for (int64_t i = 0; i < size; i += kLineFloats) __builtin_prefetch(row + i, 0, 2);
  asm volatile("");  // GCC drops the calls of a function that does nothing but prefetch.
}

double attention_seconds(const Graph& graph, const Node& node) {
  const Shape& q = graph.shape(node.inputs[0]);
  const Shape& v = graph.shape(node.inputs[2]);
  return multiply_seconds(static_cast<double>(q[0] * q[1] * (q[2] + kPackingInQueries)) *
                          static_cast<double>(v[2] * (q[3] + v[3] + kSoftmaxInProducts)));
}

class AttentionKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    const auto* op = node.as<Attention>();
    return op != nullptr && !stage.prologue && !stage.epilogue &&
           (graph.dtype(node.inputs[0]) == DType::f32 || reads_bf16(graph, node)) &&
           graph.size(node.inputs[1]) > 0 &&
           (!op->has_mask || graph.dim(node.inputs[3], 3) == graph.dim(node.inputs[1], 2));
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    const ValueIds& inputs = stage.anchor.inputs;
    const bool packed =
        (value == inputs[1] || value == inputs[2]) && !reads_bf16(graph, stage.anchor);
    return packed && value != inputs[0] && (inputs.size() == 3 || value != inputs[3])
               ? Layout::any
               : Layout::rows;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return {attention_seconds(graph, stage.anchor), AttentionScratch(graph, stage.anchor).end * 4};
  }

  explicit AttentionKernel(const Site& site)
      : op_(*site.stage.anchor.as<Attention>()), room_(site.graph, site.stage.anchor) {
    refit(site);
  }

  bool refit(const Site& site) final {
    const Node& node = site.stage.anchor;
    room_ = AttentionScratch(site.graph, node);
    q_ = site.operand(node.inputs[0]);
    k_ = site.operand(node.inputs[1]);
    v_ = site.operand(node.inputs[2]);
    if (op_.has_mask) mask_ = site.operand(node.inputs[3]);
    if (op_.has_choice) choice_ = site.operand(node.inputs[4]);
    if (op_.has_lengths) lengths_ = site.operand(node.inputs.back());
    out_ = site.operand(node.outputs[0]);
    sharing_ = q_.shape[1] / k_.shape[1];
    queries_ = sharing_ * q_.shape[2];
    const auto in_vectors = [](const Operand& x) {
      return x.strides[3] == 1 && x.shape[3] % gemm().lanes == 0;
    };
    narrow_ = reads_bf16(site.graph, node);
    direct_ = !narrow_ && queries_ <= kMostDirectQueries && in_vectors(k_) && in_vectors(v_);
    const int64_t groups = k_.shape[0] * k_.shape[1];
    parts_ = std::clamp<int64_t>(
        groups % site.threads == 0 || groups >= kAmplePieces * site.threads ? 1 : site.threads, 1,
        ceil_div(queries_, room_.queries));
    tasks = site.split(attention_seconds(site.graph, node), groups * parts_);
    if (tasks > site.threads) tasks = groups * parts_;
    scratch_bytes = room_.end * 4;
    // The result is about as large as the queries, and the values as the keys.
    const int64_t all_bytes = 2 * (count(q_.shape) + count(k_.shape)) * 4;
    fetches_ = !direct_ && !narrow_ && all_bytes > 2 * cache_bytes() && k_.strides[3] == 1 &&
               v_.strides[3] == 1;
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t units = k_.shape[0] * k_.shape[1] * parts_;
    for (int64_t unit = cut(units, tasks, task); unit < cut(units, tasks, task + 1); ++unit) {
      const int64_t group = unit / parts_, part = unit % parts_;
      attend(worker, group / k_.shape[1], group % k_.shape[1],
             cut(queries_, parts_, part, kTileRows), cut(queries_, parts_, part + 1, kTileRows));
    }
  }

 private:
  template <class T = float>
  static T* at(const Worker& worker, const Operand& x, int64_t batch, int64_t head, int64_t row) {
    return x.data<T>(worker) + batch * x.strides[0] + head * x.strides[1] + row * x.strides[2];
  }

  // A head's rows lie far apart, so the processor does not foresee them. Each query asks for its
  // result's place, for a later query, and for one of the next group's keys and values.
  void fetch_ahead(const Worker& worker, int64_t batch, int64_t head, int64_t row) const {
    prefetch_row(at(worker, out_, batch, head, row), out_.shape[3]);
    if (row + kQueries < q_.shape[2])
      prefetch_row(at(worker, q_, batch, head, row + kQueries), q_.shape[3]);
    if (head + 1 == q_.shape[1] || (head + 1) % sharing_ != 0 || row >= k_.shape[2]) return;
    for (const Operand* x : {&k_, &v_})
      prefetch_row(at(worker, *x, batch, (head + 1) / sharing_, row), x->shape[3]);
  }

  // The first `keys` rows of a group's keys or values, after which `next` is read.
  static CacheRows rows_of(const Operand& x, const std::byte* data, int64_t keys,
                           const std::byte* next) {
    const int64_t pitch = x.strides[2] * 4;
    return {data, pitch, DType::f32, keys, x.shape[3], data + keys * pitch, next};
  }

  // In pieces, as a Gemm sums. All but the first pass through `spare`.
  static void sum_directly(CacheRows values, int64_t rows, float* const* weights, float* const* out,
                           float* spare) {
    const float* rest[kMostDirectQueries];
    float* sums[kMostDirectQueries];
    const int64_t keys = values.count, width = values.width;
    for (int64_t key = 0; key == 0 || key < keys; key += kDepthPiece) {
      for (int64_t i = 0; i < rows; ++i) {
        rest[i] = weights[i] + key;
        sums[i] = key == 0 ? out[i] : spare + i * width;
      }
      values.count = std::min(kDepthPiece, keys - key);
      cache_attention().sum_directly(values, rows, rest, sums);
      values.data += values.count * values.pitch;
      for (int64_t i = 0; key > 0 && i < rows; ++i)
        sampling().accumulate(out[i], sums[i], 1, true, 1, width, width);
    }
  }

  static std::byte* bytes_at(const Worker& worker, const Operand& x, int64_t batch, int64_t head,
                             int64_t row) {
    return x.dtype == DType::bf16
               ? reinterpret_cast<std::byte*>(at<uint16_t>(worker, x, batch, head, row))
               : reinterpret_cast<std::byte*>(at(worker, x, batch, head, row));
  }

  // A second factor, whose rows and columns are so many elements apart.
  void pack(float* to, std::byte* from, int64_t pitch, int64_t step, int64_t depth,
            int64_t columns) const {
    if (!narrow_) return pack_panels(to, {from, pitch * 4, step * 4}, depth, columns);
    pack_bf16_panels(reinterpret_cast<uint16_t*>(to), {from, pitch * 2, step * 2}, depth, columns);
  }

  void multiply(const Bf16Rows& a, const float* b, int64_t columns, float* const* c,
                float* scratch) const {
    if (narrow_) {
      return multiply_bf16_rows(a, reinterpret_cast<const uint16_t*>(b), columns, c,
                                reinterpret_cast<std::byte*>(scratch + room_.lined));
    }
    gemm().multiply(
        {a.rows, columns, a.run, reinterpret_cast<const float* const*>(a.from), nullptr, b, c});
  }

  // A group's queries are those of its first head, then those of the second, and so on.
  void attend(const Worker& worker, int64_t batch, int64_t group, int64_t first,
              int64_t end) const {
    auto* scratch = reinterpret_cast<float*>(worker.scratch);
    int64_t keys = k_.shape[2];
    if (op_.has_lengths)
      keys =
          std::clamp<int64_t>(lengths_.data<int32_t>(worker)[batch * lengths_.strides[0]], 0, keys);
    auto* const k = bytes_at(worker, k_, batch, group, 0);
    auto* const v = bytes_at(worker, v_, batch, group, 0);
    if (!direct_) {
      pack(scratch, k, k_.strides[3], k_.strides[2], k_.shape[3], keys);
      pack(scratch + room_.values, v, v_.strides[2], v_.strides[3], keys, v_.shape[3]);
    }
    const float* queries[kBf16Queries];
    float* weights[kBf16Queries];
    float* out[kBf16Queries];
    float shares[kBf16Queries];
    std::pair<int64_t, int64_t> places[kBf16Queries];  // A head, and a row of it.
    const int64_t length = q_.shape[2];
    std::pair next(group * sharing_ + first / length, first % length);
    Pace pace;
    for (int64_t query = first; query < end; query += room_.queries) {
      const int64_t rows = std::min(room_.queries, end - query);
      pace(keys * (q_.shape[3] + v_.shape[3]));
      for (int64_t i = 0; i < rows; ++i) {
        const auto [head, row] = places[i] = next;
        next = row + 1 < length ? std::pair(head, row + 1) : std::pair(head + 1, int64_t{0});
        queries[i] = reinterpret_cast<float*>(bytes_at(worker, q_, batch, head, row));
        weights[i] = scratch + room_.scores + i * room_.pitch;
        out[i] = at(worker, out_, batch, head, row);
      }
      if (direct_) {
        cache_attention().score_directly(rows_of(k_, k, keys, v), rows, queries, weights);
      } else {
        multiply({rows, reinterpret_cast<const std::byte* const*>(queries), narrow_ ? 2 : 4,
                  q_.shape[3]},
                 scratch, round_up(keys, gemm().lanes), weights, scratch);
      }
      for (int64_t i = 0; i < rows; ++i) {
        const auto [head, row] = places[i];
        const int64_t seen = op_.causal ? std::max<int64_t>(row + 1 + keys - length, 0) : keys;
        if (fetches_) fetch_ahead(worker, batch, head, row);
        const ScoreMask masking{
            static_cast<float>(op_.scale),
            op_.has_mask ? at(worker, mask_, batch, head, row) : nullptr,
            op_.has_choice ? at<uint8_t>(worker, choice_, batch, head, row) : nullptr};
        shares[i] = scores().weigh(weights[i], seen, keys, masking);
        if (op_.guarded && std::isnan(shares[i])) {
          std::fill_n(weights[i], keys, 0.F);
          shares[i] = 1;
        }
      }
      if (direct_) {
        sum_directly(rows_of(v_, v, keys, k + k_.strides[1] * 4), rows, weights, out,
                     scratch + room_.values);
      } else {
        multiply({rows, reinterpret_cast<const std::byte* const*>(weights), 4, keys},
                 scratch + room_.values, v_.shape[3], out, scratch);
      }
      scores().scale(out, rows, v_.shape[3], shares);
    }
  }

  Attention op_;
  AttentionScratch room_;
  Operand q_, k_, v_, mask_, choice_, lengths_, out_;
  int64_t sharing_, queries_;  // The heads of one group, and all their queries.
  int64_t parts_;              // Of those queries.
  bool narrow_;                // The operands are bfloat16.
  bool direct_;
  bool fetches_;  // The operands do not fit the cache.
};

}  // namespace

const Family kAttentionFamily = Family::of<AttentionKernel>();

}  // namespace rabbet::cpu
