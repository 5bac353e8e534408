#include "backend/reference/reference.h"

#include <chrono>
#include <set>

#include "backend/host_backend.h"
#include "backend/weight_cache.h"
#include "base/poll.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "plan/updates.h"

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

struct Loaded : Weight {
  Tensor tensor;
};

int64_t most_evaluation_bytes(const Plan& plan) {
  int64_t most = 0;
  for (const Step& step : plan.steps) {
    for (const Stage& stage : step.stages) most = std::max(most, evaluation_bytes(plan, stage));
  }
  return most;
}

class ReferenceExecutable : public Executable {
 public:
  ReferenceExecutable(std::shared_ptr<const Plan> plan, WeightCache<uint64_t>& weights)
      : plan_(std::move(plan)),
        description_{.scratch_bytes = most_evaluation_bytes(*plan_),
                     .plain = std::vector<bool>(plan_->steps.size(), true)},
        constants_(plan_->graph.values.size()) {
    description_.lent_bytes =
        HostWorkspace::padded(plan_->arena_bytes + description_.scratch_bytes);
    for (size_t id = 0; id < constants_.size(); ++id) {
      const Constant& constant = plan_->graph.values[id].constant;
      if (!constant) continue;
      const auto weight =
          weights.get<Loaded>(constant.key(), constant.type().bytes(), [&](const auto& made) {
            const Budget::Scope counted_as_the_weight(nullptr);
            made->tensor = constant.load();
          });
      constants_[id] = static_cast<std::byte*>(weight->tensor.data());
      weights_.push_back(weight);
    }
  }

  void run(Workspace& workspace, const RunArguments& given) const override {
    std::byte* arena = static_cast<HostWorkspace&>(workspace).memory(plan_->arena_bytes);
    const auto locate = [&](ValueId id) { return address(id, arena, given); };
    const size_t last_chance = first_replacement(*plan_);
    for (size_t i = 0; i < plan_->steps.size(); ++i) {
      if (i == last_chance) lift_watches();
      check_watch();
      const auto begin = std::chrono::steady_clock::now();
      for (const Stage& stage : plan_->steps[i].stages) evaluate(*plan_, stage, given.host, locate);
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - begin;
      if (!given.step_seconds.empty()) given.step_seconds[i] += time.count();
    }
  }

  Description describe() const override { return description_; }

  void for_each_weight(const WeightVisitor& visit) const override {
    for (const auto& weight : weights_) visit(weight);
  }

 private:
  std::byte* address(ValueId id, std::byte* arena, const RunArguments& given) const {
    if (plan_->graph.constant(id)) return constants_[id];
    const Place& place = plan_->places[id];
    const int64_t offset = place.offset * static_cast<int64_t>(size_of(plan_->graph.dtype(id)));
    if (place.space == Place::Space::arena) {
      return arena + plan_->buffers[place.root].offset + offset;
    }
    const auto tensors = place.space == Place::Space::input ? given.inputs : given.outputs;
    return static_cast<std::byte*>(tensors[place.root]->data()) + offset;
  }

  std::shared_ptr<const Plan> plan_;
  Description description_;
  std::vector<std::shared_ptr<const Weight>> weights_;
  std::vector<std::byte*> constants_;  // One a value.
};

class ReferenceBackend : public HostBackend {
 public:
  std::string name() const override { return "reference"; }
  bool supports(const Graph& /*graph*/, const Stage& /*stage*/) const override { return true; }
  Layout layout(const Graph& /*graph*/, const Stage& /*stage*/, ValueId /*value*/) const override {
    return Layout::any;
  }
  Graph prepare(Graph graph) const override { return graph; }
  PlanOptions planning() const override { return {.fuse = false, .alias = false}; }
  std::unique_ptr<Workspace> workspace(LentBlock lent) override {
    return std::make_unique<HostWorkspace>(lent);
  }

  std::optional<int64_t> measure(const Plan& plan) const override {
    int64_t bytes = most_evaluation_bytes(plan);
    std::set<uint64_t> keys;
    for (const ValueInfo& value : plan.graph.values) {
      if (value.constant && keys.insert(value.constant.key()).second) bytes += value.type->bytes();
    }
    return bytes;
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Plan> plan) override {
    return std::make_unique<ReferenceExecutable>(std::move(plan), weights_);
  }

 private:
  WeightCache<uint64_t> weights_;
};

std::unique_ptr<Backend> open_reference(std::string_view /*name*/, const BackendOptions&) {
  return std::make_unique<ReferenceBackend>();
}

std::vector<DeviceName> reference_devices() { return {{"reference", "the plain evaluator"}}; }

}  // namespace

const BackendKind kReferenceBackend{open_reference, reference_devices};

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
        operands.emplace_back(graph.dtype(id), graph.shape(id), address(id));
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

int64_t evaluation_bytes(const Plan& plan, const Stage& stage) {
  const Graph& graph = plan.graph;
  int64_t bytes = 0;
  const auto add = [&](const Node& node) {
    bytes += evaluation_bytes(graph, node);
    for (const ValueId id : node.inputs) {
      const Place& place = plan.places[id];
      if (place.strides.size() == graph.shape(id).size() &&
          !is_dense(graph.shape(id), place.strides))
        bytes += graph.type(id).bytes();
    }
  };
  if (stage.prologue) add(*stage.prologue);
  add(stage.anchor);
  if (stage.epilogue) add(*stage.epilogue);
  return bytes;
}

}  // namespace rabbet
