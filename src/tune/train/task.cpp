#include "tune/train/task.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/gradient/rules.h"
#include "passes/rewriter.h"
#include "tune/train/loss.h"
#include "tune/train/optimizer.h"
#include "tune/train/propagate.h"
#include "tune/train/reach.h"

namespace rabbet::tune {
namespace {

Value sum_of_all(Value x) { return reshape(sum(x, iota(x.rank())), {}); }

// Backward would unroll these layers too, but then each would run twice.
Graph unrolled(const Graph& graph, size_t weights) {
  const Flow flow(graph, weights);
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    rewriter.builder().names = node.names;
    if (node.as<Recurrent>() && flow.varies[node.outputs[0]]) {
      rewriter.set(node, unroll(*node.as<Recurrent>(), rewriter.operands(node)));
    } else {
      rewriter.copy(node);
    }
  }
  return rewriter.finish();
}

// Those who keep weights in blocks are short of memory.
bool trains_beside_blocks(const Flow& flow) {
  return std::ranges::any_of(flow.graph.nodes, [&](const Node& node) {
    return node.as<BlockMatMul>() && flow.varies[node.outputs[0]];
  });
}

class TaskSource : public Source {
 public:
  using Kind = Task::Kind;

  TaskSource(const Course& course, Kind kind, const Task::Needs& needs)
      : course_(course), kind_(kind), needs_(needs) {
    const Source& model = *course.source;
    inputs = model.inputs;
    defaults = model.defaults;
    unranked = model.unranked;
    strings = model.strings;
    has_few_shapes = true;
    for (TensorInfo& info : inputs) {
      if (info.kind != Tensor::Kind::array)
        refuse("input '{}' is {}, with which a model cannot be trained", info.name, text(info));
      if (!info.shape.empty()) info.shape[0].extent = -1;  // Forward checks it.
    }
    const auto declare = [](std::vector<TensorInfo>& ports, DType dtype) {
      ports.push_back({.dtype = dtype, .has_rank = false});
    };
    declare(defaults, course.has_labels() ? DType::i32 : course.real);
    declare(defaults, course.real);
    outputs = kind == Kind::run ? model.outputs : std::vector{defaults.back()};
    const size_t lists = kind == Kind::step ? 1 + kept_tensors(course.options).size() : 1;
    for (size_t i = 0; i < lists * course.trained.size(); ++i) {
      const DType dtype = course.trained[i % course.trained.size()].held.dtype;
      declare(defaults, dtype);
      if (kind == Kind::step || kind == Kind::gradients) declare(outputs, dtype);
    }
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> all,
                           const Watcher& /*watch*/) const override {
    const Operands operands(course_, all);
    Forward forward(course_, operands, needs_.reads_all);
    Graph graph = forward.lower(kind_ != Kind::run);
    if (kind_ == Kind::run) return forward.add_all(graph);

    const Extents shape = graph.extents(graph.outputs[0]);
    graph = with_loss(graph, course_, kind_ == Kind::step && needs_.is_on_device);
    const Value zero = literal(operands.settings, 0);
    std::array outcome{zero, zero, shape.empty() ? zero : zero + shape.back(), zero};
    std::vector<Value> results;
    if (kind_ == Kind::evaluate) {
      const std::vector<Value> rows = forward.add_all(graph);
      outcome[kLoss] = sum_of_all(rows[kRowLosses]);
      outcome[kHits] = sum_of_all(rows[kRowHits]);
    } else {
      check_gradients(graph, course_);
      graph.outputs[kRowHits] = graph.outputs[kRowLosses];
      results = learn(forward, tidy(unrolled(graph, course_.trained.size())), operands, outcome);
    }
    builder.names = {"loss"};
    results.insert(results.begin(), stack(outcome, 0));
    return results;
  }

 private:
  // Gives the gradients, or the next state.
  std::vector<Value> learn(Forward& forward, const Graph& graph, const Operands& operands,
                           std::span<Value> outcome) const {
    const size_t weights = course_.trained.size();
    const Flow flow(graph, weights);
    std::vector<Section> sections{{0, graph.nodes.size()}};
    if (needs_.bytes || trains_beside_blocks(flow))
      sections = choose_sections(flow, needs_.bytes.value_or(0));

    Optimizer optimizer(course_, operands.settings, operands.state);
    std::vector<Value> gradients(weights);
    const auto take_outputs = [&](std::span<const Value> rows) {
      outcome[kLoss] = sum_of_all(rows[kRowLosses]);
      Value is_sound = abs(outcome[kLoss]) < HUGE_VAL;
      for (const Value check : rows.subspan(kFirstCheck))
        is_sound = is_sound & equal(sum_of_all(cast(~check, DType::f32)), 0);
      optimizer.start(is_sound);
    };
    const auto take_gradient = [&](size_t i, Value gradient) {
      if (kind_ == Kind::step) return optimizer.take(i, gradient);
      const Value w = operands.state[i];
      gradients[i] = transpose(gradient ? gradient : full(w.builder(), w.dtype(), w.shape(), 0),
                               inverse(course_.trained[i].order));
    };
    propagate(forward, flow, weights, sections, {take_outputs, take_gradient});
    if (kind_ != Kind::step) return gradients;
    outcome[kNorm] = optimizer.finish();
    return optimizer.next;
  }

  const Course& course_;
  Kind kind_;
  Task::Needs needs_;
};

}  // namespace

Task::Task(const Course& course, Kind kind, const Needs& needs)
    : SignatureFunction(std::make_shared<TaskSource>(course, kind, needs), {},
                        course.options.limits),
      replaced_(kind == Kind::step ? outputs().size() - 1 : 0) {}

}  // namespace rabbet::tune
