// Recurrent. The sequences of a batch do not depend on each other, and a task takes some of them.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/cell_runner.h"
#include "backend/cpu/parts/sink.h"
#include "base/watch.h"
#include "ir/narrow.h"

namespace rabbet::cpu {
namespace {

// An estimate, for each product.
constexpr double kRecurrentSeconds = 1e-10;
// A run can be cancelled between steps of so many products.
constexpr double kMostStepProducts = 1e9;
// A task gets about so many rows at least, which share each weight that is loaded.
constexpr int64_t kLeastBatchRows = 4;

// Each task reads all the weights in each step, so there are few.
int64_t recurrent_tasks(const Site& site) {
  const Shape& x = site.graph.shape(site.stage.anchor.inputs[0]);
  const double step = static_cast<double>(x[1]) *
                      static_cast<double>(site.stage.anchor.as<Recurrent>()->cell->work());
  const int64_t wanted = std::max<int64_t>(site.threads, step / kMostStepProducts);
  const int64_t tasks = site.split(static_cast<double>(x[0]) * step * kRecurrentSeconds,
                                   std::min(wanted, ceil_div(x[1], kLeastBatchRows)));
  return round_up(ceil_div(x[1], CellRunner::kMostRows), tasks);
}

// The rows of a tensor whose last axis but one is the batch, from sequence `first` on.
struct SequenceRows {
  SequenceRows(const Worker& worker, const Operand& of, int64_t first) {
    const auto size = static_cast<int64_t>(size_of(of.dtype));
    bytes = of.shape.back() * size;
    pitch = of.strides.end()[-2] * size;
    time_pitch = of.strides[0] * size;
    data = of.data(worker) + first * pitch;
  }
  std::byte* at(int64_t row, int64_t time = 0) const {
    return data + time * time_pitch + row * pitch;
  }

  std::byte* data;
  int64_t bytes, pitch, time_pitch;
};

class RecurrentKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const auto* op = stage.anchor.as<Recurrent>();
    return op != nullptr && is_bare(graph, stage) && CellRunner::takes(*op->cell);
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::rows; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const Shape& x = graph.shape(stage.anchor.inputs[0]);
    const auto work = static_cast<double>(stage.anchor.as<Recurrent>()->cell->work());
    Cost cost{.seconds = static_cast<double>(x[0] * x[1]) * work * kRecurrentSeconds,
              .most_threads = ceil_div(x[1], kLeastBatchRows)};
    for (const ValueId id : stage.anchor.inputs) {
      if (graph.constant(id)) cost.weight_bytes += narrow_bytes(graph.constant(id));
    }
    return cost;
  }

  explicit RecurrentKernel(const Site& site) : RecurrentKernel(site, recurrent_tasks(site)) {}

  RecurrentKernel(const Site& site, int64_t count)
      : op_(*site.stage.anchor.as<Recurrent>()),
        x_(site.operand(site.stage.anchor.inputs[0])),
        y_(site.operand(site.stage.anchor.outputs[0])),
        runner_(site, ceil_div(x_.shape[1], count)),
        work_(op_.cell->work()) {
    const Node& node = site.stage.anchor;
    for (int32_t s = 1; s <= op_.cell->states(); ++s) {
      first_.push_back(site.operand(node.inputs[s]));
      last_.push_back(site.operand(node.outputs[s]));
    }
    if (op_.has_lengths) lengths_ = site.operand(node.inputs.back());
    tasks = count;
    scratch_bytes = runner_.scratch_bytes();
    shared_bytes = runner_.shared_bytes();
    early_tasks = shared_bytes > 0 ? 1 : 0;
  }

  void run_early(const Worker& worker, int64_t /*task*/) const override {
    runner_.pack_weights(worker);
  }

  // All rows step through the same times. One outside its sequence gives what is never used.
  void run(const Worker& worker, int64_t task) const override {
    const int64_t steps = x_.shape[0], first = cut(x_.shape[1], tasks, task);
    const int64_t rows = cut(x_.shape[1], tasks, task + 1) - first;
    int64_t lengths[CellRunner::kMostRows];
    runner_.bind(worker);
    for (int64_t row = 0; row < rows; ++row) {
      lengths[row] = op_.has_lengths
                         ? checked_length(lengths_.data<int32_t>(worker)[first + row], steps)
                         : steps;
      load_states(worker, first, row);
      for (const Operand& last : last_) {
        const SequenceRows to(worker, last, first);
        std::memset(to.at(row), 0, to.bytes);
      }
    }
    const SequenceRows x(worker, x_, first), y(worker, y_, first);
    const int64_t shortest = *std::min_element(lengths, lengths + rows);
    Pace pace;
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t time = op_.reverse ? steps - 1 - i : i;
      const bool ragged = time >= shortest - 1;
      int64_t active = ragged ? 0 : rows;
      for (int64_t row = 0; ragged && row < rows; ++row) {
        if (time < lengths[row]) active = row + 1;
        if (op_.reverse && time == lengths[row] - 1) load_states(worker, first, row);
      }
      if (active > 0)
        runner_.step(worker, x.at(0, time), {y.at(0, time), y.pitch, 0}, active, i % 2 == 1);
      for (int64_t row = 0; (ragged || time == 0) && row < rows; ++row) {
        if (time >= lengths[row]) {
          std::memset(y.at(row, time), 0, y.bytes);
        } else if (time == (op_.reverse ? 0 : lengths[row] - 1)) {
          store_states(worker, first, row);
        }
      }
      pace(rows * work_);
    }
  }

 private:
  void load_states(const Worker& worker, int64_t first, int64_t row) const {
    for (int32_t s = 0; s < std::ssize(first_); ++s) {
      const SequenceRows from(worker, first_[s], first);
      std::memcpy(row_of<void>(runner_.state(worker, s), row), from.at(row), from.bytes);
    }
  }

  void store_states(const Worker& worker, int64_t first, int64_t row) const {
    for (int32_t s = 0; s < std::ssize(last_); ++s) {
      const SequenceRows to(worker, last_[s], first);
      std::memcpy(to.at(row), row_of<void>(runner_.state(worker, s), row), to.bytes);
    }
  }

  const Recurrent& op_;
  Operand x_, y_, lengths_;
  std::vector<Operand> first_, last_;
  CellRunner runner_;
  int64_t work_;
};

}  // namespace

const Family kRecurrentFamily = Family::of<RecurrentKernel>();

}  // namespace rabbet::cpu
