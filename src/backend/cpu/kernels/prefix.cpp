// Running sums and products.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/row_fold.h"
#include "backend/cpu/parts/sink.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// An estimate, for each element.
constexpr double kPrefixSeconds = 1e-9;

class PrefixKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return stage.anchor.as<Prefix>() && is_bare(graph, stage) &&
           is_scalar_number(graph.dtype(stage.anchor.inputs[0]));
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::dense; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return {.weight_bytes = constant_bytes(graph, stage)};
  }

  explicit PrefixKernel(const Site& site)
      : op_(*site.stage.anchor.as<Prefix>()),
        x_(site.operand(site.stage.anchor.inputs[0])),
        y_(site.operand(site.stage.anchor.outputs[0])),
        shape_(x_.shape, op_.axis),
        fold_(op_.product ? Fold::product : Fold::sum),
        fold_row_(fold_, x_.dtype, shape_.inner) {
    tasks = site.split(static_cast<double>(count(x_.shape)) * kPrefixSeconds, shape_.outer);
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t task) const override {
    Pace pace;
    for (int64_t o = cut(shape_.outer, tasks, task); o < cut(shape_.outer, tasks, task + 1); ++o) {
      const int64_t start =
          (o * shape_.extent + (op_.reverse ? shape_.extent - 1 : 0)) * shape_.inner;
      with_scalar_type(x_.dtype, [&]<class T>(T) {
        scan(x_.data<T>(worker) + start, y_.data<T>(worker) + start, pace);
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

}  // namespace

const Family kPrefixFamily = Family::of<PrefixKernel>();

}  // namespace rabbet::cpu
