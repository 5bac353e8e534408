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
constexpr int64_t kScannedRows = 128;
// So many totals do not wait for each other when they pass through memory.
constexpr int64_t kLeastScannedColumns = 6;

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
    with_scalar_type(x_.dtype, [&]<class T>(T) {
      Pace pace;
      const int64_t end = cut(shape_.outer, tasks, task + 1);
      const int64_t first = cut(shape_.outer, tasks, task), slab = shape_.extent * shape_.inner;
      const int64_t start = shape_.at(first, op_.reverse ? shape_.extent - 1 : 0, 0);
      T *const xs = x_.data<T>(worker) + start, *const ys = y_.data<T>(worker) + start;
      for (int64_t o = 0; o < end - first; ++o) {
        T *const x = xs + o * slab, *const y = ys + o * slab;
        if (fold_row_.has_vectors() || (shape_.inner >= kLeastScannedColumns && !op_.reverse)) {
          scan_rows(x, y, pace);
        } else {
          op_.product ? scan_columns<Fold::product>(x, y, pace)
                      : scan_columns<Fold::sum>(x, y, pace);
        }
      }
    });
  }

 private:
  int64_t step() const { return op_.reverse ? -shape_.inner : shape_.inner; }

  template <class T>
  void scan_rows(T* x, T* y, Pace& pace) const {
    if (op_.exclusive) {
      std::fill_n(y, shape_.inner, identity<T>(fold_));
    } else {
      std::copy_n(x, shape_.inner, y);
    }
    for (int64_t e = 1; e < shape_.extent; ++e, x += step(), y += step()) {
      fold_row_(y + step(), y, op_.exclusive ? x : x + step());
      pace(shape_.inner);
    }
  }

  // Each total stays in a register, for as many rows as stay in the cache.
  template <Fold kFold, class T>
  void scan_columns(const T* x, T* y, Pace& pace) const {
    const int64_t pitch = step(), lag = op_.exclusive ? pitch : 0;
    for (int64_t c = 0; c < shape_.inner; ++c) y[c] = op_.exclusive ? identity<T>(kFold) : x[c];
    for (int64_t first = 1; first < shape_.extent; first += kScannedRows) {
      const int64_t rows = std::min(kScannedRows, shape_.extent - first);
      for (int64_t c = 0; c < shape_.inner; ++c) {
        T total = y[(first - 1) * pitch + c];
        for (int64_t at = first * pitch + c, left = rows; left > 0; --left, at += pitch)
          y[at] = total = folded(kFold, total, x[at - lag]);
      }
      pace(rows * shape_.inner);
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
