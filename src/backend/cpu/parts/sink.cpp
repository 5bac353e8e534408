#include "backend/cpu/parts/sink.h"

#include <algorithm>

#include "plan/stage.h"

namespace rabbet::cpu {
namespace {

// A block stays in the first cache on its way to the epilogue.
constexpr int64_t kBlockBytes = 8192;
// One estimate serves all kernels with a sink.
constexpr double kResultElementSeconds = 3e-10;

bool has_elements(const Graph& graph, const Node& node) {
  return std::all_of(node.inputs.begin(), node.inputs.end(),
                     [&](ValueId id) { return graph.size(id) > 0; });
}

}  // namespace

void Sink::fit(const Site& site, int64_t least) {
  const ValueId id = site.stage.anchor.outputs[0];
  const auto& [dtype, shape] = site.graph.type(id);
  size_ = static_cast<int64_t>(size_of(dtype));
  capacity_ = std::max(least, std::min(kBlockBytes / size_, count(shape)));
  if (site.stage.epilogue || !is_dense(shape, site.plan.places[id].strides)) {
    columns_ = Mapper::fit_finish(mapper_, site, /*joins=*/true);
  } else {
    result_ = site.operand(id);
    mapper_.reset();
  }
  block_bytes_ = mapper_ ? round_up(capacity_ * size_, kAlignment) : 0;
}

void Sink::close(const Worker& worker, int64_t first, int64_t count) const {
  if (!mapper_) return;
  std::byte* data = worker.scratch;
  // The end of a row, whole rows, and the start of a row.
  while (count > 0) {
    const int64_t row = first / columns_;
    const int64_t column = first - row * columns_;
    const int64_t width = std::min(count, columns_ - column);
    const int64_t rows = width == columns_ ? count / width : 1;
    mapper_->run(worker.after(block_bytes_), row, rows, column, width,
                 {data, width * size_, size_});
    data += rows * width * size_;
    first += rows * width;
    count -= rows * width;
  }
}

bool Sink::takes(const Graph& graph, const Stage& stage) {
  return !stage.prologue && takes_result(graph, stage);
}

bool Sink::takes_result(const Graph& graph, const Stage& stage) {
  return has_elements(graph, stage.anchor) &&
         (!stage.epilogue || Mapper::takes(stage.epilogue->as<Map>()->program));
}

Layout Sink::layout(const Stage& stage, ValueId value, Layout first_operand) {
  const ValueIds& operands = stage.anchor.inputs;
  if (std::find(operands.begin() + 1, operands.end(), value) != operands.end())
    return Layout::dense;
  return value == operands[0] ? first_operand : Layout::any;
}

Cost Sink::cost(const Graph& graph, const Stage& stage, int64_t least, int64_t more) {
  const Type& result = graph.type(stage.anchor.outputs[0]);
  const int64_t block = std::max(least * 4, std::min(kBlockBytes, result.bytes()));
  return {static_cast<double>(result.size()) * kResultElementSeconds,
          round_up(block, kAlignment) + (stage.epilogue ? Mapper::kUsualScratchBytes : 0) + more,
          constant_bytes(graph, stage)};
}

int64_t constant_bytes(const Graph& graph, const Stage& stage) {
  int64_t bytes = 0;
  for_each_operand(stage, [&](ValueId id, const Node& /*reader*/) {
    if (graph.constant(id)) bytes += graph.type(id).bytes();
  });
  return bytes;
}

bool is_bare(const Graph& graph, const Stage& stage) {
  return !stage.prologue && !stage.epilogue && has_elements(graph, stage.anchor);
}

}  // namespace rabbet::cpu
