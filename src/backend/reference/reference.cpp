#include "backend/reference/reference.h"

#include <chrono>

#include "backend/host_workspace.h"
#include "backend/weight_cache.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

Tensor read(const Type& type, std::byte* data, const Dims& strides) {
  if (is_dense(type.shape, strides)) return {type.dtype, type.shape, data};
  Tensor dense(type.dtype, type.shape);
  copy_strided(dense.data(), dense_strides(type.shape), data, strides, type.shape,
               size_of(type.dtype));
  return dense;
}

// `from` broadcasts to `shape`.
void write(const Tensor& from, const Shape& shape, std::byte* data, const Dims& strides) {
  copy_strided(data, strides, from.data(), broadcast_strides(from.shape()), shape,
               size_of(from.dtype()));
}

class ReferenceExecutable : public Executable {
 public:
  ReferenceExecutable(std::shared_ptr<const Plan> plan, Description description)
      : plan_(std::move(plan)), description_(std::move(description)) {}

  void run(Workspace& workspace, const Call& call) const override {
    std::byte* arena = static_cast<HostWorkspace&>(workspace).memory(plan_->arena_bytes);
    const auto locate = [&](ValueId id) { return address(id, arena, call); };
    for (size_t i = 0; i < plan_->steps.size(); ++i) {
      check_watch();
      const auto begin = std::chrono::steady_clock::now();
      for (const Stage& stage : plan_->steps[i].stages) evaluate(*plan_, stage, call.host, locate);
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - begin;
      if (!call.step_seconds.empty()) call.step_seconds[i] += time.count();
    }
  }

  Description describe() const override { return description_; }

 private:
  std::byte* address(ValueId id, std::byte* arena, const Call& call) const {
    const Place& place = plan_->places[id];
    const int64_t offset = place.offset * static_cast<int64_t>(size_of(plan_->graph.dtype(id)));
    if (place.space == Place::Space::arena) {
      return arena + plan_->buffers[place.root].offset + offset;
    }
    const auto tensors = place.space == Place::Space::input ? call.inputs : call.outputs;
    return static_cast<std::byte*>(tensors[place.root]->data()) + offset;
  }

  std::shared_ptr<const Plan> plan_;
  Description description_;
};

class ReferenceBackend : public Backend {
 public:
  std::string name() const override { return "reference"; }
  bool supports(const Graph& /*graph*/, const Stage& /*stage*/) const override { return true; }
  Layout layout(const Graph& /*graph*/, const Stage& /*stage*/, ValueId /*value*/) const override {
    return Layout::any;
  }
  Graph prepare(Graph graph) const override { return graph; }
  std::unique_ptr<Workspace> workspace() override { return std::make_unique<HostWorkspace>(); }

  // Constants are read where they lie; the weights only count them.
  std::unique_ptr<Executable> compile(std::shared_ptr<const Plan> plan) override {
    Description description{.plain = std::vector<bool>(plan->steps.size(), true)};
    for (const ValueInfo& value : plan->graph.values) {
      if (!value.constant) continue;
      description.weights.push_back(weights_.get<Weight>(value.constant.key(), [&] {
        auto weight = std::make_shared<Weight>();
        weight->bytes = value.type->bytes();
        return weight;
      }));
    }
    return std::make_unique<ReferenceExecutable>(std::move(plan), std::move(description));
  }

 private:
  WeightCache weights_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

void evaluate(const Plan& plan, const Stage& stage, Host& host,
              const std::function<std::byte*(ValueId)>& address) {
  const Graph& graph = plan.graph;
  std::unordered_map<ValueId, Tensor> made;
  const auto run = [&](const Node& node) {
    std::vector<Tensor> operands;
    for (const ValueId id : node.inputs) {
      if (const auto found = made.find(id); found != made.end()) {
        operands.push_back(found->second);
      } else if (graph.constant(id)) {
        operands.push_back(graph.constant(id).load());
      } else if (graph.type(id).size() == 0) {
        operands.emplace_back(graph.dtype(id), graph.shape(id));
      } else {
        operands.push_back(read(graph.type(id), address(id), plan.places[id].strides));
      }
    }
    std::vector<Tensor> results = evaluate(node.op, operands, &host);
    for (size_t i = 0; i < results.size(); ++i) made[node.outputs[i]] = std::move(results[i]);
  };
  if (stage.prologue) run(*stage.prologue);
  run(stage.anchor);
  if (stage.epilogue) run(*stage.epilogue);

  // Only now, since a result may lie over an operand.
  for (const auto& [id, tensor] : made) {
    if (plan.places[id].space == Place::Space::none || graph.type(id).size() == 0) continue;
    write(tensor, graph.shape(id), address(id), plan.places[id].strides);
  }
}

}  // namespace rabbet
