// A Map on its own, copies included.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/mapper.h"

namespace rabbet::cpu {
namespace {

// A matrix of fewer elements costs more to find than to compute.
constexpr int64_t kSmallMatrix = 192, kSmallWovenMatrix = 64;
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

// A copy moves a few neighbours as one wider element, if they fill a type.
bool join_elements(Shape& shape, Operand& from, Operand& to) {
  const int64_t run = shape.back(), bytes = run * static_cast<int64_t>(size_of(to.dtype));
  const auto is_in_runs = [run](const Operand& o) {
    return o.strides.back() == 1 &&
           std::all_of(o.strides.begin(), o.strides.end() - 1,
                       [run](int64_t stride) { return stride % run == 0; });
  };
  if (shape.size() < 2 || run == 1 || (bytes != 2 && bytes != 4 && bytes != 8) ||
      !is_in_runs(from) || !is_in_runs(to))
    return false;
  shape.back() = 1;
  for (Operand* operand : {&from, &to}) {
    operand->dtype = bytes == 2 ? DType::i16 : bytes == 4 ? DType::i32 : DType::i64;
    for (int64_t& stride : operand->strides) stride /= run;
  }
  return true;
}

// Takes the last axes of `shape` as its columns until it has no small matrices. Gives those axes,
// if they are more than one.
Shape gather_columns(Shape& shape, size_t fixed, std::span<Operand* const> all) {
  const auto is_consecutive = [](const Operand* o) { return o->strides.back() == 1; };
  const bool in_runs = shape.back() >= kLeastRun && std::ranges::all_of(all, is_consecutive);
  // Two or three planes become pixels, for which there is a vector loop.
  if (all.size() == 2 && shape.size() > 1 && shape.back() <= 3 && all[0]->strides.end()[-2] == 1 &&
      shape.end()[-2] * shape.back() >= kSmallWovenMatrix)
    return {};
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

  // Each band starts anew, which many tiny ones cannot afford.
  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Type& y = graph.type(stage.anchor.outputs[0]);
    const double starts =
        rows > 0 ? static_cast<double>(y.shape[0] * ceil_div(y.shape[1], rows) - 1) * kBandSeconds
                 : 0;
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
    const bool copies = fixed == 0 && operands.size() == 1 && results.size() == 1 &&
                        program.code.size() == 1 && program.code[0].opcode == Opcode::input;
    Program wider;
    if (copies && join_elements(shape_, *all[0], *all[1])) {
      shape_ = arrange_axes(shape_, 0, all);
      wider.results = {wider.input(0, all[0]->dtype)};
    }
    if (std::exchange(dtype_, all.back()->dtype) != all.back()->dtype) mapper_.reset();
    // A literal has no row to take spans from.
    const bool lists = std::ranges::none_of(
        program.results, [&](int32_t r) { return program.code[r].opcode == Opcode::literal; });
    const Shape inner = lists ? gather_columns(shape_, fixed, all) : Shape();
    rows_ = count(shape_, 0, shape_.size() - 1);
    cuts_rows_ = inner.empty();
    Mapper::fit(mapper_, wider.code.empty() ? program : wider, operands, results, shape_, inner);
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
  DType dtype_ = DType::f32;  // Of the last result, as the mapper sees it.
  int64_t rows_ = 0;
  bool cuts_rows_ = true;
  std::optional<Mapper> mapper_;
};

}  // namespace

const Family kMapFamily = Family::of<MapKernel>();

}  // namespace rabbet::cpu
