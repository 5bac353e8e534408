// Recurrent, with constant weights. The rows of a batch do not depend on each other.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/cells.h"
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

// r[G*H,H] as CellStep wants it.
PackedFloats pack_recurrence(const Site& site, const Constant& recurrence) {
  const Constant r = narrow_source(recurrence);
  const auto bytes = static_cast<int64_t>(size_of(r.type().dtype));
  const int64_t size = r.type().shape[1];
  const int64_t gates = r.type().shape[0] / size;
  const int64_t lanes = cells().lanes;
  const int64_t elements = round_up(size, lanes) * size * gates;
  // Visits (row of the region, offset of its first element); the next lies `gates * lanes` on.
  const auto for_rows = [=](const Region& region, const auto& visit) {
    for (int64_t row = 0; row < region.shape[0]; ++row) {
      const int64_t gate = (region.starts[0] + row) / size, unit = (region.starts[0] + row) % size;
      visit(row, ((unit / lanes * size + region.starts[1]) * gates + gate) * lanes + unit % lanes);
    }
  };
  const Dims step{gates * lanes};
  const auto packer = [&] {
    return WeightPacker{
        {0, 1},
        [=](std::byte* to, const Region& region, const Constant::Strided& from) {
          for_rows(region, [&](int64_t row, int64_t offset) {
            copy_strided(to + bytes * offset, step, from.data + bytes * row * from.strides[0],
                         {from.strides[1]}, {region.shape[1]}, bytes);
          });
        },
        [=](const std::byte* from, const Region& region, const Tensor& to) {
          for_rows(region, [&](int64_t row, int64_t offset) {
            copy_strided(static_cast<std::byte*>(to.data()) + bytes * row * region.shape[1], {1},
                         from + bytes * offset, step, {region.shape[1]}, bytes);
          });
        }};
  };
  const WeightKey key{WeightKey::Form::recurrence, {r.key()}};
  return {site.packed(key, elements * bytes, r, packer), r.type().dtype, nullptr};
}

class RecurrentKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    return node.as<Recurrent>() != nullptr && is_bare(graph, stage) &&
           graph.dtype(node.inputs[0]) == DType::f32 && graph.constant(node.inputs[1]);
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::rows; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    const Constant& r = graph.constant(stage.anchor.inputs[1]);
    return {.weight_bytes = constant_bytes(graph, stage) - r.type().bytes() + narrow_bytes(r)};
  }

  explicit RecurrentKernel(const Site& site)
      : op_(*site.stage.anchor.as<Recurrent>()),
        weights_(pack_recurrence(site, site.graph.constant(site.stage.anchor.inputs[1]))) {
    const Node& node = site.stage.anchor;
    x_ = site.operand(node.inputs[0]);
    h_ = site.operand(node.inputs[2]);
    if (node.inputs.size() > 3) extra_ = site.operand(node.inputs[3]);
    y_ = site.operand(node.outputs[0]);
    last_h_ = site.operand(node.outputs[1]);
    if (node.outputs.size() > 2) last_c_ = site.operand(node.outputs[2]);
    const auto products = static_cast<double>(count(x_.shape) * h_.shape[1]);
    // Each task reads all the weights, so there are few, unless one step would be too long to
    // cancel.
    const int64_t wanted = std::max<int64_t>(
        site.threads, products / std::max<int64_t>(x_.shape[0], 1) / kMostStepProducts);
    tasks = site.split(products * kRecurrentSeconds,
                       std::min(wanted, ceil_div(h_.shape[0], kLeastBatchRows)));
    if (resets_first()) scratch_bytes = 2 * ceil_div(h_.shape[0], tasks) * h_.shape[1] * 4;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t first = cut(h_.shape[0], tasks, task);
    const int64_t times = x_.shape[0];
    // The task's rows of a tensor whose last axis but one is the batch.
    const auto rows_of = [&](const Operand& operand, int64_t time = 0) {
      const int64_t pitch = operand.strides[operand.strides.size() - 2];
      return CellRows{operand.data<float>(worker) + time * operand.strides[0] + first * pitch,
                      pitch};
    };
    CellStep step{.rows = cut(h_.shape[0], tasks, task + 1) - first,
                  .size = h_.shape[1],
                  .weights = weights_,
                  .h = rows_of(h_)};
    const bool lstm = op_.cell == Recurrent::Cell::lstm;
    if (lstm) {
      step.c = rows_of(extra_);
      step.next_c = rows_of(last_c_);
    } else if (op_.cell == Recurrent::Cell::gru) {
      step.bias = extra_.data<float>(worker);
    }
    if (resets_first()) {
      step.c = {reinterpret_cast<float*>(worker.scratch), step.size};
      step.next_c = {step.c.data + step.rows * step.size, step.size};
    }
    for (int64_t i = 0; i < times; ++i) {
      check_watch();
      const int64_t time = op_.reverse ? times - 1 - i : i;
      step.x = rows_of(x_, time);
      step.next_h = rows_of(y_, time);
      // What was read last is still in the cache, even if not all the weights fit.
      step.backward = i % 2 == 1;
      cells().step(op_, step);
      step.h = step.next_h;
      if (lstm) step.c = step.next_c;
    }
    const CellRows last = rows_of(last_h_);
    for (int64_t row = 0; row < step.rows; ++row) {
      std::copy_n(step.h.data + row * step.h.pitch, step.size, last.data + row * last.pitch);
    }
  }

 private:
  bool resets_first() const { return op_.cell == Recurrent::Cell::gru && !op_.linear_before_reset; }

  const Recurrent& op_;
  PackedFloats weights_;
  Operand x_, h_, extra_, y_, last_h_, last_c_;
};

}  // namespace

const Family kRecurrentFamily = Family::of<RecurrentKernel>();

}  // namespace rabbet::cpu
