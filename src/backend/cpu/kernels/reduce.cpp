// Reduce, over any axes.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/scalars.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/byte_loops.h"
#include "backend/cpu/simd/gemm.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// An estimate, for each element of the operand.
constexpr double kReduceSeconds = 1e-10;

// A run can be cancelled between so many terms of a sum.
constexpr int64_t kLongestRun = 1 << 20;

bool finds_position(const Reduce& op) {
  return op.kind == Reduce::Kind::argmax || op.kind == Reduce::Kind::argmin;
}

// For any kind that finds no position.
Fold fold_of(const Reduce& op) {
  if (op.kind == Reduce::Kind::sum || op.kind == Reduce::Kind::mean) return Fold::sum;
  if (op.kind == Reduce::Kind::product) return Fold::product;
  return op.kind == Reduce::Kind::max ? Fold::max : Fold::min;
}

// Axes that are walked together, innermost first.
struct JoinedAxes {
  struct Sweep {
    int64_t extent, stride;
  };
  // The innermost, which the routines walk.
  Sweep run{1, 1};
  std::vector<Sweep> outer;

  void add(int64_t extent, int64_t stride) {
    Sweep& last = outer.empty() ? run : outer.back();
    if (last.extent == 1) {
      last = {extent, stride};
    } else if (stride == last.extent * last.stride) {
      last.extent *= extent;
    } else {
      outer.push_back({extent, stride});
    }
  }
  int64_t runs() const {
    int64_t product = 1;
    for (const Sweep& axis : outer) product *= axis.extent;
    return product;
  }
  int64_t start(int64_t run_index) const {
    int64_t offset = 0;
    for (const Sweep& axis : outer) {
      offset += run_index % axis.extent * axis.stride;
      run_index /= axis.extent;
    }
    return offset;
  }
};

class ReduceKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Reduce* op = stage.anchor.as<Reduce>();
    if (op == nullptr || !Sink::takes(graph, stage)) return false;
    const DType dtype = graph.dtype(stage.anchor.inputs[0]);
    if (finds_position(*op) && graph.dim(stage.anchor.inputs[0], op->axes[0]) > INT32_MAX / 2)
      return false;
    const bool sums = op->kind == Reduce::Kind::sum || op->kind == Reduce::Kind::mean;
    return has_scalar_type(dtype) && !(dtype == DType::boolean && sums) &&
           (dtype == DType::f32 || op->kind != Reduce::Kind::mean);
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    const ValueId x = stage.anchor.inputs[0];
    return Sink::layout(stage, value,
                        graph.rank(x) > 0 && graph.dim(x, -1) > 1 ? Layout::rows : Layout::dense);
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return Sink::cost(graph, stage);
  }

  explicit ReduceKernel(const Site& site) : op_(*site.stage.anchor.as<Reduce>()) { refit(site); }

  bool refit(const Site& site) final {
    x_ = site.operand(site.stage.anchor.inputs[0]);
    sink_.fit(site);
    kept_ = reduced_ = {};
    along_rows_ = false;
    for (int64_t axis = std::ssize(x_.shape) - 1; axis >= 0; --axis) {
      if (x_.shape[axis] == 1) continue;
      const bool reduces = std::binary_search(op_.axes.begin(), op_.axes.end(), axis);
      if (kept_.run.extent == 1 && reduced_.run.extent == 1) along_rows_ = reduces;
      (reduces ? reduced_ : kept_).add(x_.shape[axis], x_.strides[axis]);
    }
    results_ = kept_.runs() * kept_.run.extent;
    granule_ = along_rows_ ? 1 : kLineFloats;
    tasks = site.split(static_cast<double>(count(x_.shape)) * kReduceSeconds,
                       ceil_div(results_, granule_));
    scratch_bytes = sink_.scratch_bytes();
    flushes_denormals = false;
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t end = cut(results_, tasks, task + 1, granule_);
    Pace pace;
    for (int64_t first = cut(results_, tasks, task, granule_); first < end;) {
      const int64_t within = first % kept_.run.extent;
      const int64_t n = std::min({end - first, kept_.run.extent - within, sink_.capacity()});
      const int64_t offset = kept_.start(first / kept_.run.extent) + within * kept_.run.stride;
      with_scalar_type(x_.dtype, [&]<class T>(T) {
        if (finds_position(op_))
          return find(x_.data<T>(worker) + offset, n, sink_.open<int64_t>(worker, first));
        fold(x_.data<T>(worker) + offset, n, sink_.open<T>(worker, first), pace);
      });
      sink_.close(worker, first, n);
      first += n;
      pace(n * reduced_.run.extent);
    }
  }

 private:
  Floats matrix(const float* x, int64_t n, int64_t extent) const {
    return along_rows_ ? Floats{x, n, extent, kept_.run.stride}
                       : Floats{x, extent, n, reduced_.run.stride};
  }

  template <class T>
  void fold(const T* x, int64_t n, T* y, Pace& pace) const {
    const Fold kind = fold_of(op_);
    const auto [extent, stride] = reduced_.run;
    const int64_t runs = reduced_.runs();
    std::fill_n(y, n, identity<T>(kind));
    for (int64_t r = 0; r < runs; ++r) {
      for (int64_t done = 0; done < extent; done += kLongestRun) {
        const int64_t some = std::min(kLongestRun, extent - done);
        const T* from = x + reduced_.start(r) + done * stride;
        if constexpr (std::is_same_v<T, float>) {
          (along_rows_ ? reductions().fold_rows : reductions().fold_columns)(
              kind, matrix(from, n, some), y);
        } else {
          for (int64_t i = 0; i < n; ++i, from += kept_.run.stride) {
            T total = y[i];
            for (int64_t e = 0; e < some; ++e) total = folded(kind, total, from[e * stride]);
            y[i] = total;
          }
        }
        pace(n * some);
      }
    }
    if (op_.kind != Reduce::Kind::mean) return;
    for (int64_t i = 0; i < n; ++i) y[i] /= static_cast<T>(runs * extent);
  }

  template <class T>
  void find(const T* x, int64_t n, int64_t* y) const {
    const bool largest = op_.kind == Reduce::Kind::argmax;
    if constexpr (std::is_same_v<T, float>) {
      (along_rows_ ? reductions().find_in_rows : reductions().find_in_columns)(
          largest, op_.last, matrix(x, n, reduced_.run.extent), y);
    } else if constexpr (sizeof(T) == 1) {
      const auto [extent, stride] = reduced_.run;
      if (const Isa set = isa_filled_by(extent);
          stride == 1 && extent >= gemm(set).lanes && extent < kByteSearchLimit) {
        const Block rows{reinterpret_cast<std::byte*>(const_cast<T*>(x)), kept_.run.stride, 1};
        return byte_loops(set).find_in_rows(largest, op_.last, flip_of(x_.dtype), rows, n, extent,
                                            y);
      }
      // One number ranks both the value and its position, so nothing branches.
      const int64_t weight = largest ? int64_t{1} << 32 : -(int64_t{1} << 32);
      const int64_t step = op_.last ? 1 : -1;
      for (int64_t i = 0; i < n; ++i, x += kept_.run.stride) {
        int64_t best = INT64_MIN;
        const T* next = x;
        for (int64_t tie = 0; tie != extent * step; tie += step, next += stride) {
          best = std::max(best, *next * weight + tie);
        }
        y[i] = static_cast<int32_t>(best) * step;
      }
    } else {
      for (int64_t i = 0; i < n; ++i, x += kept_.run.stride) {
        y[i] = 0;
        for (int64_t e = 1; e < reduced_.run.extent; ++e) {
          const T next = x[e * reduced_.run.stride];
          const T best = x[y[i] * reduced_.run.stride];
          if (next == best ? op_.last : (next > best) == largest) y[i] = e;
        }
      }
    }
  }

  Reduce op_;
  Operand x_;
  Sink sink_;
  JoinedAxes kept_, reduced_;
  bool along_rows_ = false;  // The axis of stride 1 is reduced.
  int64_t results_, granule_;
};

}  // namespace

const Family kReduceFamily = Family::of<ReduceKernel>();

}  // namespace rabbet::cpu
