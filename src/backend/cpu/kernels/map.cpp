// A Map on its own, copies included.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/mapper.h"

namespace rabbet::cpu {
namespace {

// A matrix of fewer elements costs more to find than to compute.
constexpr int64_t kSmallMatrix = 192;
// A list is quicker where it names runs of elements.
constexpr int64_t kLeastRun = 4, kSmallMatrixOfRuns = 512;
// Fewer in all do not pay for a list of where the columns lie.
constexpr int64_t kLeastForLists = 256;

const Program& program_of(const Stage& stage) { return stage.anchor.as<Map>()->program; }

// Reorders and joins the axes after the first `fixed`, so that the loops are long and run along
// memory. `all` holds the operands, then the results.
Shape arrange_axes(const Shape& shape, size_t fixed, std::span<Operand* const> all) {
  Operand::Axes order;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i < fixed || shape[i] != 1) order.push_back(static_cast<int64_t>(i));
  }
  const Operand::Axes& lead = all.back()->strides;
  std::sort(order.begin() + fixed, order.end(), [&](int64_t a, int64_t b) {
    return std::pair(std::abs(lead[b]), a) < std::pair(std::abs(lead[a]), b);
  });
  Shape joined;
  Operand::Axes kept;  // The innermost axis of each joined one.
  for (const int64_t axis : order) {
    if (kept.size() > fixed && std::all_of(all.begin(), all.end(), [&](const Operand* o) {
          return o->strides[kept.back()] == o->strides[axis] * shape[axis];
        })) {
      joined.back() *= shape[axis];
      kept.back() = axis;
    } else {
      joined.push_back(shape[axis]);
      kept.push_back(axis);
    }
  }
  // The rows follow the axis along which a transposed operand is dense.
  for (size_t i = fixed, rank = kept.size(); i + 2 < rank; ++i) {
    if (joined[i] * joined.back() >= kSmallMatrix &&
        std::any_of(all.begin(), all.end(), [&](const Operand* o) {
          return o->strides[kept[i]] == 1 && o->strides[kept.back()] > 1;
        })) {
      std::swap(joined[i], joined[rank - 2]);
      std::swap(kept[i], kept[rank - 2]);
    }
  }
  for (Operand* operand : all) {
    Operand::Axes strides = kept;
    for (int64_t& stride : strides) stride = operand->strides[stride];
    operand->strides = strides;
    if (kept.size() == fixed) operand->strides.push_back(0);
  }
  if (kept.size() == fixed) joined.push_back(1);
  return joined;
}

// Takes the last axes of `shape` as its columns until it has no small matrices. Gives those axes,
// if they are more than one.
Shape gather_columns(Shape& shape, size_t fixed, std::span<Operand* const> all) {
  const auto is_consecutive = [](const Operand* o) { return o->strides.back() == 1; };
  const bool in_runs = shape.back() >= kLeastRun && std::ranges::all_of(all, is_consecutive);
  const int64_t small = in_runs ? kSmallMatrixOfRuns : kSmallMatrix;
  size_t first = shape.size() - 1;
  while (first >= fixed + 2 && count(shape, first - 1, shape.size()) < small) --first;
  if (first + 1 == shape.size() || count(shape) < kLeastForLists) return {};
  const Shape inner(shape.begin() + first, shape.end());
  std::fill(shape.begin() + first, shape.end(), 1);
  shape.back() = count(inner);
  return inner;
}

class MapKernel : public Kernel {
 public:
  static bool supports(const Graph&, const Stage& stage) {
    return stage.anchor.as<Map>() != nullptr && !stage.prologue && !stage.epilogue &&
           Mapper::takes(program_of(stage));
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::any; }

  static std::optional<RowUse> row_use(const Graph& graph, const Stage& stage) {
    return graph.shape(stage.anchor.outputs[0]).size() == 4 ? std::optional(RowUse{})
                                                            : std::nullopt;
  }

  // In bands, each image starts anew, which many tiny ones cannot afford.
  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Type& y = graph.type(stage.anchor.outputs[0]);
    const double starts = rows > 0 ? static_cast<double>(y.shape[0] - 1) * kBandSeconds : 0;
    return {static_cast<double>(y.size()) * Mapper::seconds_per_element(program_of(stage)) + starts,
            Mapper::kUsualScratchBytes};
  }

  explicit MapKernel(const Site& site) { refit(site); }

  bool refit(const Site& site) final {
    const Node& node = site.stage.anchor;
    Mapper::Operands operands = Mapper::operands_of(site, node.inputs, -1);
    Mapper::Operands results = Mapper::operands_of(site, node.outputs, -1);
    SmallVector<Operand*, 8> all;
    for (Mapper::Operands* side : {&operands, &results}) {
      for (std::optional<Operand>& operand : *side) all.push_back(&*operand);
    }
    const Program& program = program_of(site.stage);
    const size_t fixed = site.stage.rows > 0 ? 2 : 0;
    shape_ = arrange_axes(site.graph.shape(node.outputs[0]), fixed, all);
    // A literal has no row to take spans from.
    const bool lists = std::ranges::none_of(
        program.results, [&](int32_t r) { return program.code[r].opcode == Opcode::literal; });
    const Shape inner = lists ? gather_columns(shape_, fixed, all) : Shape();
    rows_ = count(shape_, 0, shape_.size() - 1);
    cuts_rows_ = inner.empty();
    Mapper::fit(mapper_, program, operands, results, shape_, inner);
    const int64_t size = count(shape_);
    tasks = site.split(static_cast<double>(size) * Mapper::seconds_per_element(program),
                       std::max(rows_, shape_.back() / kColumnGranule));
    scratch_bytes = mapper_->scratch_bytes();
    flushes_denormals = false;
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t columns = shape_.back();
    if (rows_ >= kAmplePieces * tasks || columns < tasks * kColumnGranule || !cuts_rows_) {
      const int64_t first = cut(rows_, tasks, task);
      mapper_->run(worker, first, cut(rows_, tasks, task + 1) - first, 0, columns);
    } else {
      const int64_t first = cut(columns, tasks, task, kColumnGranule);
      mapper_->run(worker, 0, rows_, first, cut(columns, tasks, task + 1, kColumnGranule) - first);
    }
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    const int64_t each = rows_ / (shape_[0] * shape_[1]);
    mapper_->run(worker, (image * shape_[1] + first) * each, (end - first) * each, 0,
                 shape_.back());
  }

 private:
  // Tasks that share a row get whole cache lines, even of bytes.
  static constexpr int64_t kColumnGranule = 64;

  Shape shape_;
  int64_t rows_ = 0;
  bool cuts_rows_ = true;
  std::optional<Mapper> mapper_;
};

}  // namespace

const Family kMapFamily = Family::of<MapKernel>();

}  // namespace rabbet::cpu
