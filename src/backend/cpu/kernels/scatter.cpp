// Scatter, on one thread: where indices repeat, their order matters.
#include <cstring>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/row_fold.h"
#include "backend/cpu/parts/sink.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet::cpu {
namespace {

// Constant indices become whole copies if so many follow each other on average.
constexpr size_t kLeastMeanAssignment = 8;

// For any kind but `replace`.
Fold fold_of(Scatter::Kind kind) {
  if (kind == Scatter::Kind::add) return Fold::sum;
  if (kind == Scatter::Kind::mul) return Fold::product;
  return kind == Scatter::Kind::max ? Fold::max : Fold::min;
}

class ScatterKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Scatter* op = stage.anchor.as<Scatter>();
    return op != nullptr && !stage.prologue && !stage.epilogue &&
           (op->kind == Scatter::Kind::replace ||
            is_scalar_number(graph.dtype(stage.anchor.inputs[0])));
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::dense; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return {.weight_bytes = constant_bytes(graph, stage)};
  }

  explicit ScatterKernel(const Site& site)
      : data_(site.operand(site.stage.anchor.inputs[0])),
        indices_(site.operand(site.stage.anchor.inputs[1])),
        updates_(site.operand(site.stage.anchor.inputs[2])),
        y_(site.operand(site.stage.anchor.outputs[0])),
        shape_(data_.shape, 0) {
    if (const auto kind = site.stage.anchor.as<Scatter>()->kind; kind != Scatter::Kind::replace) {
      fold_row_.emplace(fold_of(kind), data_.dtype, shape_.inner);
    } else if (const Constant& indices = site.graph.constant(site.stage.anchor.inputs[1])) {
      find_assignments(to_integers(indices.load()));
    }
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t /*task*/) const override {
    const int64_t bytes = shape_.inner * static_cast<int64_t>(size_of(y_.dtype));
    std::byte* const y = y_.data(worker);
    if (y != data_.data(worker)) copy_bytes(y, data_.data(worker), shape_.extent * bytes);
    std::byte* update = updates_.data(worker);
    for (const auto [first, rows] : assignments_) {
      copy_bytes(y + first * bytes, update, rows * bytes);
      update += rows * bytes;
    }
    if (!assignments_.empty()) return;
    Pace pace;
    for (int64_t i = 0; i < indices_.shape[0]; ++i, update += bytes) {
      pace(shape_.inner);
      int64_t index = indices_.dtype == DType::i32 ? indices_.data<int32_t>(worker)[i]
                                                   : indices_.data<int64_t>(worker)[i];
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
  void find_assignments(const Dims& indices) {
    std::vector<Assignment> assignments;
    for (const int64_t index : indices) {
      const int64_t row = checked_index(index, shape_.extent);
      if (assignments.empty() || assignments.back().first + assignments.back().rows != row)
        assignments.push_back({row, 0});
      ++assignments.back().rows;
    }
    if (kLeastMeanAssignment * assignments.size() <= indices.size())
      assignments_ = std::move(assignments);
  }

  struct Assignment {
    int64_t first, rows;
  };
  std::vector<Assignment> assignments_;
  Operand data_, indices_, updates_, y_;
  Around shape_;
  std::optional<RowFold> fold_row_;
};

}  // namespace

const Family kScatterFamily = Family::of<ScatterKernel>();

}  // namespace rabbet::cpu
