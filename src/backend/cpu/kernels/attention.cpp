// Float attention, a few queries at a time, so that their scores never leave the cache.
#include <algorithm>
#include <cmath>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/simd/attention.h"
#include "backend/cpu/simd/gemm.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// So many queries' scores are at hand at once: whole tiles, few enough to stay in the cache.
constexpr int64_t kQueries = 4 * kTileRows;
// Estimates: packing a head's keys and values takes as long as so many queries, and the softmax of
// a score as long as so many products.
constexpr int64_t kPackingInQueries = 6, kSoftmaxInProducts = 24;

// The scratch, in floats: packed keys, packed values, scores.
struct AttentionScratch {
  AttentionScratch(const Graph& graph, const Node& node) {
    const Shape& k = graph.shape(node.inputs[1]);
    pitch = round_up(k[2], gemm().lanes);
    values = round_up(packed_size(k[3], k[2]), kLineFloats);
    scores = values + round_up(packed_size(k[2], graph.shape(node.inputs[2])[3]), kLineFloats);
    end = scores + kQueries * pitch;
  }
  int64_t pitch, values, scores, end;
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
           graph.dtype(node.inputs[0]) == DType::f32 && graph.size(node.inputs[1]) > 0 &&
           (!op->has_mask || graph.dim(node.inputs[3], 3) == graph.dim(node.inputs[1], 2));
  }

  static Layout layout(const Graph&, const Stage& stage, ValueId value) {
    const ValueIds& inputs = stage.anchor.inputs;
    const bool packed = value == inputs[1] || value == inputs[2];
    return packed && value != inputs[0] && (inputs.size() == 3 || value != inputs[3])
               ? Layout::any
               : Layout::rows;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return {attention_seconds(graph, stage.anchor), AttentionScratch(graph, stage.anchor).end * 4};
  }

  explicit AttentionKernel(const Site& site)
      : op_(*site.stage.anchor.as<Attention>()), room_(site.graph, site.stage.anchor) {
    const Node& node = site.stage.anchor;
    q_ = site.operand(node.inputs[0]);
    k_ = site.operand(node.inputs[1]);
    v_ = site.operand(node.inputs[2]);
    if (op_.has_mask) mask_ = site.operand(node.inputs[3]);
    if (op_.has_choice) choice_ = site.operand(node.inputs[4]);
    if (op_.has_lengths) lengths_ = site.operand(node.inputs.back());
    out_ = site.operand(node.outputs[0]);
    sharing_ = q_.shape[1] / k_.shape[1];
    const int64_t heads = q_.shape[0] * q_.shape[1];
    parts_ = std::clamp<int64_t>(
        heads % site.threads == 0 || heads >= kAmplePieces * site.threads ? 1 : site.threads, 1,
        ceil_div(q_.shape[2], kQueries));
    tasks = site.split(attention_seconds(site.graph, node), heads * parts_);
    if (tasks > site.threads) tasks = heads * parts_;
    scratch_bytes = room_.end * 4;
    // The result is about as large as the queries, and the values as the keys.
    const int64_t all_bytes = 2 * (count(q_.shape) + count(k_.shape)) * 4;
    fetches_ = all_bytes > 2 * cache_bytes() && k_.strides[3] == 1 && v_.strides[3] == 1;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t units = q_.shape[0] * q_.shape[1] * parts_;
    for (int64_t unit = cut(units, tasks, task); unit < cut(units, tasks, task + 1); ++unit) {
      const int64_t head = unit / parts_, part = unit % parts_;
      attend(worker, head / q_.shape[1], head % q_.shape[1],
             cut(q_.shape[2], parts_, part, kTileRows),
             cut(q_.shape[2], parts_, part + 1, kTileRows));
    }
  }

 private:
  template <class T = float>
  static T* at(const Worker& worker, const Operand& x, int64_t batch, int64_t head, int64_t row) {
    return x.data<T>(worker) + batch * x.strides[0] + head * x.strides[1] + row * x.strides[2];
  }

  // A head's rows lie far apart, so the processor does not foresee them. Each query asks for its
  // result's place, for a later query, and for one of the next head's keys and values.
  void fetch_ahead(const Worker& worker, int64_t batch, int64_t head, int64_t row) const {
    prefetch_row(at(worker, out_, batch, head, row), out_.shape[3]);
    if (row + kQueries < q_.shape[2])
      prefetch_row(at(worker, q_, batch, head, row + kQueries), q_.shape[3]);
    if (head + 1 == q_.shape[1] || row >= k_.shape[2]) return;
    for (const Operand* x : {&k_, &v_})
      prefetch_row(at(worker, *x, batch, (head + 1) / sharing_, row), x->shape[3]);
  }

  void attend(const Worker& worker, int64_t batch, int64_t head, int64_t first, int64_t end) const {
    auto* scratch = reinterpret_cast<float*>(worker.scratch);
    int64_t keys = k_.shape[2];
    if (op_.has_lengths)
      keys =
          std::clamp<int64_t>(lengths_.data<int32_t>(worker)[batch * lengths_.strides[0]], 0, keys);
    const int64_t group = head / sharing_;
    const auto start = [&](const Operand& x) {
      return reinterpret_cast<std::byte*>(at(worker, x, batch, group, 0));
    };
    pack_panels(scratch, {start(k_), k_.strides[3] * 4, k_.strides[2] * 4}, k_.shape[3], keys);
    pack_panels(scratch + room_.values, {start(v_), v_.strides[2] * 4, v_.strides[3] * 4}, keys,
                v_.shape[3]);
    const float* queries[kQueries];
    float* weights[kQueries];
    float* out[kQueries];
    float shares[kQueries];
    Pace pace;
    for (int64_t row = first; row < end; row += kQueries) {
      const int64_t rows = std::min(kQueries, end - row);
      pace(keys * (q_.shape[3] + v_.shape[3]));
      for (int64_t i = 0; i < rows; ++i) {
        queries[i] = at(worker, q_, batch, head, row + i);
        weights[i] = scratch + room_.scores + i * room_.pitch;
        out[i] = at(worker, out_, batch, head, row + i);
      }
      gemm().multiply(
          {rows, round_up(keys, gemm().lanes), q_.shape[3], queries, nullptr, scratch, weights});
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t seen =
            op_.causal ? std::max<int64_t>(row + i + 1 + keys - q_.shape[2], 0) : keys;
        if (fetches_) fetch_ahead(worker, batch, head, row + i);
        const ScoreMask masking{
            static_cast<float>(op_.scale),
            op_.has_mask ? at(worker, mask_, batch, head, row + i) : nullptr,
            op_.has_choice ? at<uint8_t>(worker, choice_, batch, head, row + i) : nullptr};
        shares[i] = scores().weigh(weights[i], seen, keys, masking);
        if (op_.guarded && std::isnan(shares[i])) {
          std::fill_n(weights[i], keys, 0.F);
          shares[i] = 1;
        }
      }
      gemm().multiply({rows, v_.shape[3], keys, weights, nullptr, scratch + room_.values, out});
      scores().scale(out, rows, v_.shape[3], shares);
    }
  }

  Attention op_;
  AttentionScratch room_;
  Operand q_, k_, v_, mask_, choice_, lengths_, out_;
  int64_t parts_;    // Of one head's queries.
  int64_t sharing_;  // The heads of one group.
  bool fetches_;     // The operands do not fit the cache.
};

}  // namespace

const Family kAttentionFamily = Family::of<AttentionKernel>();

}  // namespace rabbet::cpu
