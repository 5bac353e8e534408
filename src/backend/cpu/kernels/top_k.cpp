// The k largest or smallest elements along an axis.
#include <algorithm>
#include <bit>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/scalars.h"
#include "backend/cpu/parts/sink.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// An estimate, for each element of the operand.
constexpr double kTopKSeconds = 3e-9;

// The list holds k and as many again, and some more, so that it seldom fills even for a small k.
int64_t most_candidates(const TopK& op) {
  constexpr int64_t kSpare = 16;
  return 2 * op.k + kSpare;
}

// Candidates gather in a short list; each time that it fills, the best k stay and raise the bar.
class TopKKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return stage.anchor.as<TopK>() && is_bare(graph, stage) &&
           is_scalar_number(graph.dtype(stage.anchor.inputs[0]));
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::dense; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return {0, most_candidates(*stage.anchor.as<TopK>()) * int64_t{sizeof(Candidate)},
            constant_bytes(graph, stage)};
  }

  explicit TopKKernel(const Site& site)
      : op_(*site.stage.anchor.as<TopK>()),
        x_(site.operand(site.stage.anchor.inputs[0])),
        values_(site.operand(site.stage.anchor.outputs[0])),
        positions_(site.operand(site.stage.anchor.outputs[1])),
        shape_(x_.shape, op_.axis),
        room_(std::min(shape_.extent + 1, most_candidates(op_))) {
    tasks = site.split(static_cast<double>(count(x_.shape)) * kTopKSeconds,
                       shape_.outer * shape_.inner);
    scratch_bytes = room_ * static_cast<int64_t>(sizeof(Candidate));
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t lines = shape_.outer * shape_.inner;
    Pace pace;
    for (int64_t line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      const auto start = [&](int64_t extent) {
        return line / shape_.inner * extent * shape_.inner + line % shape_.inner;
      };
      with_scalar_type(x_.dtype, [&]<class T>(T) {
        const T* x = x_.data<T>(worker) + start(shape_.extent);
        const Candidate* best = select(x, reinterpret_cast<Candidate*>(worker.scratch), pace);
        for (int64_t i = 0, at = start(op_.k); i < op_.k; ++i, at += shape_.inner) {
          pace();
          values_.data<T>(worker)[at] = x[best[i].position * shape_.inner];
          positions_.data<int64_t>(worker)[at] = best[i].position;
        }
      });
    }
  }

 private:
  // A run can be cancelled between so many elements.
  static constexpr int64_t kStretch = 1 << 14;

  struct Candidate {
    int64_t rank, position;  // The lowest is the best.
    auto operator<=>(const Candidate&) const = default;
  };

  // NaN is the largest, and the two zeros are equal.
  template <class T>
  static int64_t order_of(T x) {
    if constexpr (std::is_integral_v<T>) {
      return x;
    } else {
      const int32_t magnitude = std::bit_cast<int32_t>(x) & INT32_MAX;
      return std::isnan(x) ? INT32_MAX : (x < 0 ? -magnitude : magnitude);
    }
  }

  template <class T>
  const Candidate* select(const T* x, Candidate* list, Pace& pace) const {
    const auto better = [&](const Candidate& a, const Candidate& b) {
      pace();
      return a < b;
    };
    const int64_t flip = op_.largest ? -1 : 0;
    int64_t held = 0;
    int64_t bar = INT64_MAX;
    for (int64_t e = 0; e < shape_.extent; ++e) {
      if (e % kStretch == kStretch - 1) pace(kStretch);
      const int64_t rank = order_of(x[e * shape_.inner]) ^ flip;
      if (rank >= bar && e >= room_) continue;
      list[held++] = {rank, e};
      if (held < room_) continue;
      held = op_.k;
      std::nth_element(list, list + held - 1, list + room_, better);
      bar = list[held - 1].rank;
    }
    std::nth_element(list, list + op_.k - 1, list + held, better);
    std::sort(list, list + op_.k, better);
    return list;
  }

  const TopK& op_;
  Operand x_, values_, positions_;
  Around shape_;
  int64_t room_;
};

}  // namespace

const Family kTopKFamily = Family::of<TopKKernel>();

}  // namespace rabbet::cpu
