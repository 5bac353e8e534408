// Prefix, TopK and Scatter: work whose order matters.
#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/scalars.h"
#include "backend/cpu/parts/sink.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet::cpu {
namespace {

Layout dense(const Graph& /*graph*/, const Stage& /*stage*/, ValueId /*value*/) {
  return Layout::dense;
}

Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
  const TopK* top = stage.anchor.as<TopK>();
  return {0, top != nullptr ? (2 * top->k + 16) * 16 : 0, constant_bytes(graph, stage)};
}

// y = a folded with b; on vectors where a loop exists and the row is long enough to pay for it.
class RowFold {
 public:
  RowFold(Fold fold, DType dtype, int64_t n) : fold_(fold), n_(n) {
    constexpr Opcode kOpcodes[] = {Opcode::add, Opcode::mul, Opcode::max, Opcode::min};
    if (n >= 8) loop_ = loops().find(kOpcodes[static_cast<int>(fold)], dtype, dtype);
  }

  template <class T>
  void operator()(T* y, T* a, T* b) const {
    if (loop_ != nullptr) {
      const auto block = [](T* row) {
        return Block{reinterpret_cast<std::byte*>(row), 0, sizeof(T)};
      };
      const Block blocks[] = {block(y), block(a), block(b)};
      return loop_(blocks, 1, n_);
    }
    for (int64_t i = 0; i < n_; ++i) y[i] = folded(fold_, a[i], b[i]);
  }

 private:
  Fold fold_;
  int64_t n_;
  Loop loop_ = nullptr;
};

class PrefixKernel : public Kernel {
 public:
  explicit PrefixKernel(const Site& site)
      : op_(*site.stage.anchor.as<Prefix>()),
        x_(site.operand(site.stage.anchor.inputs[0])),
        y_(site.operand(site.stage.anchor.outputs[0])),
        shape_(x_.shape, op_.axis),
        fold_(op_.product ? Fold::product : Fold::sum),
        fold_row_(fold_, x_.dtype, shape_.inner) {
    tasks = site.split(static_cast<double>(count(x_.shape)) * 1e-9, shape_.outer);
    flushes_denormals = false;
  }

  void run(const Frame& frame, int64_t task) const override {
    Pace pace;
    for (int64_t o = cut(shape_.outer, tasks, task); o < cut(shape_.outer, tasks, task + 1); ++o) {
      const int64_t start =
          (o * shape_.extent + (op_.reverse ? shape_.extent - 1 : 0)) * shape_.inner;
      with_scalar_type(x_.dtype, [&]<class T>(T) {
        scan(x_.data<T>(frame) + start, y_.data<T>(frame) + start, pace);
      });
    }
  }

 private:
  template <class T>
  void scan(T* x, T* y, Pace& pace) const {
    const int64_t step = op_.reverse ? -shape_.inner : shape_.inner;
    if (op_.exclusive) {
      std::fill_n(y, shape_.inner, identity<T>(fold_));
    } else {
      std::copy_n(x, shape_.inner, y);
    }
    for (int64_t e = 1; e < shape_.extent; ++e, x += step, y += step) {
      fold_row_(y + step, y, op_.exclusive ? x : x + step);
      pace(shape_.inner);
    }
  }

  const Prefix& op_;
  Operand x_, y_;
  Around shape_;
  Fold fold_;
  RowFold fold_row_;
};

// Candidates gather in a short list; each time that it fills, the best k stay and raise the bar.
class TopKKernel : public Kernel {
 public:
  explicit TopKKernel(const Site& site)
      : op_(*site.stage.anchor.as<TopK>()),
        x_(site.operand(site.stage.anchor.inputs[0])),
        values_(site.operand(site.stage.anchor.outputs[0])),
        positions_(site.operand(site.stage.anchor.outputs[1])),
        shape_(x_.shape, op_.axis),
        room_(std::min(shape_.extent + 1, 2 * op_.k + 16)) {
    tasks = site.split(static_cast<double>(count(x_.shape)) * 3e-9, shape_.outer * shape_.inner);
    scratch_bytes = room_ * static_cast<int64_t>(sizeof(Candidate));
    flushes_denormals = false;
  }

  void run(const Frame& frame, int64_t task) const override {
    const int64_t lines = shape_.outer * shape_.inner;
    Pace pace;
    for (int64_t line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      const auto start = [&](int64_t extent) {
        return line / shape_.inner * extent * shape_.inner + line % shape_.inner;
      };
      with_scalar_type(x_.dtype, [&]<class T>(T) {
        const T* x = x_.data<T>(frame) + start(shape_.extent);
        const Candidate* best = select(x, reinterpret_cast<Candidate*>(frame.scratch), pace);
        for (int64_t i = 0, at = start(op_.k); i < op_.k; ++i, at += shape_.inner) {
          pace();
          values_.data<T>(frame)[at] = x[best[i].position * shape_.inner];
          positions_.data<int64_t>(frame)[at] = best[i].position;
        }
      });
    }
  }

 private:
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

class ScatterKernel : public Kernel {
 public:
  explicit ScatterKernel(const Site& site)
      : data_(site.operand(site.stage.anchor.inputs[0])),
        indices_(site.operand(site.stage.anchor.inputs[1])),
        updates_(site.operand(site.stage.anchor.inputs[2])),
        y_(site.operand(site.stage.anchor.outputs[0])),
        shape_(data_.shape, 0) {
    constexpr Fold kFolds[] = {Fold::sum, Fold::product, Fold::max, Fold::min};
    if (const int kind = static_cast<int>(site.stage.anchor.as<Scatter>()->kind); kind > 0) {
      fold_row_.emplace(kFolds[kind - 1], data_.dtype, shape_.inner);
    } else if (const Constant& indices = site.graph.constant(site.stage.anchor.inputs[1])) {
      find_runs(to_integers(indices.load()));
    }
    flushes_denormals = false;
  }

  void run(const Frame& frame, int64_t /*task*/) const override {
    const int64_t bytes = shape_.inner * static_cast<int64_t>(size_of(y_.dtype));
    std::byte* const y = y_.data(frame);
    if (y != data_.data(frame)) copy_bytes(y, data_.data(frame), shape_.extent * bytes);
    std::byte* update = updates_.data(frame);
    for (const auto [first, rows] : runs_) {
      copy_bytes(y + first * bytes, update, rows * bytes);
      update += rows * bytes;
    }
    if (!runs_.empty()) return;
    Pace pace;
    for (int64_t i = 0; i < indices_.shape[0]; ++i, update += bytes) {
      pace(shape_.inner);
      int64_t index = indices_.dtype == DType::i32 ? indices_.data<int32_t>(frame)[i]
                                                   : indices_.data<int64_t>(frame)[i];
      if (index < 0 || index >= shape_.extent) index = checked_index(index, shape_.extent);
      std::byte* const row = y + index * bytes;
      if (fold_row_) {
        with_scalar_type(y_.dtype, [&]<class T>(T) {
          (*fold_row_)(reinterpret_cast<T*>(row), reinterpret_cast<T*>(row),
                       reinterpret_cast<T*>(update));
        });
      } else if (bytes == 4) {
        std::memcpy(row, update, 4);
      } else {
        std::memcpy(row, update, bytes);
      }
    }
  }

 private:
  // Exporters write an assignment to a slice with one index an element.
  void find_runs(const Dims& indices) {
    std::vector<Run> runs;
    for (const int64_t index : indices) {
      const int64_t row = checked_index(index, shape_.extent);
      if (runs.empty() || runs.back().first + runs.back().rows != row) runs.push_back({row, 0});
      ++runs.back().rows;
    }
    if (8 * runs.size() <= indices.size()) runs_ = std::move(runs);
  }

  struct Run {
    int64_t first, rows;
  };
  std::vector<Run> runs_;
  Operand data_, indices_, updates_, y_;
  Around shape_;
  std::optional<RowFold> fold_row_;
};

template <class Primitive>
bool supports(const Graph& graph, const Stage& stage) {
  if (stage.anchor.as<Primitive>() == nullptr || !is_bare(graph, stage)) return false;
  const Scatter* scatter = stage.anchor.as<Scatter>();
  const DType dtype = graph.dtype(stage.anchor.inputs[0]);
  return (scatter != nullptr && scatter->kind == Scatter::Kind::replace) ||
         (has_scalar_type(dtype) && dtype != DType::boolean);
}

}  // namespace

const Family kPrefixFamily{supports<Prefix>, dense, make_kernel<PrefixKernel>, nullptr, cost};
const Family kTopKFamily{supports<TopK>, dense, make_kernel<TopKKernel>, nullptr, cost};
const Family kScatterFamily{supports<Scatter>, dense, make_kernel<ScatterKernel>, nullptr, cost};

}  // namespace rabbet::cpu
