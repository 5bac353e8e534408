#include "tune/train/loss.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "passes/rewriter.h"
#include "tune/train/forward.h"
#include "tune/train/optimizer.h"

namespace rabbet::tune {
namespace {

// The operand's axis that becomes this one of the result, whole; or -1.
int64_t source_axis(const Graph& graph, const Node& node, int64_t axis) {
  const Extents &from = graph.extents(node.inputs[0]), &to = graph.extents(node.outputs[0]);
  if (const Map* op = node.as<Map>())
    return op->program.is_cast() && is_float(graph.dtype(node.inputs[0])) ? axis : -1;
  for (int64_t i = 0; i < std::ssize(from); ++i) {
    const bool is_it = node.as<View>()
                           ? node.as<View>()->axes[axis] == i
                           : node.as<Reshape>() && count(from, 0, i) == count(to, 0, axis);
    if (is_it && from[i] == to[axis]) return i;
  }
  return -1;
}

// Absent if no Softmax along that axis makes y.
Value without_softmax(Value y, int64_t axis) {
  if (y.producer() == nullptr || y.producer()->inputs.size() != 1) return {};
  const Node node = *y.producer();
  const Value x(y.builder(), node.inputs[0]);
  if (const auto* op = node.as<Softmax>()) return op->axis == axis ? x : Value();
  const int64_t from = source_axis(y.builder().graph(), node, axis);
  const Value logits = from < 0 ? Value() : without_softmax(x, from);
  return logits ? emit(node.op, {logits}) : logits;
}

// Axes of one element do not count.
void expect_target(Value target, const Extents& expected, Value output) {
  Dims found = target.shape(), wanted = expected;
  std::erase(found, 1);
  std::erase(wanted, 1);
  if (found == wanted) return;
  fail(Error::Kind::argument,
       "the target has the wrong shape: expected {} for the output {}, found {}", text(expected),
       text(output.form()), text(target.shape()));
}

std::vector<Value> cross_entropy(Value y, Value target) {
  if (y.rank() == 0 || y.dim(-1) < 2) {
    fail(Error::Kind::argument,
         "cross_entropy needs two or more classes on the last axis, but the "
         "first output is {}",
         text(y.form()));
  }
  expect_target(target, y.shape().part(0, y.rank() - 1), y);
  const Value logits = reshape(y, {-1, y.dim(-1)}), labels = reshape(target, {-1, 1});
  const Value is_label = equal(positions(y.builder(), y.dim(-1), 1, 2, DType::i32), labels);
  const Value losses = -sum(where(is_label, softmax(logits, 1, true), 0), {1});
  const Value is_known = ((labels >= 0) & (labels < y.dim(-1))) | equal(labels, kSkippedLabel);
  const Value best = cast(reduce(Reduce::Kind::argmax, logits, {1}), DType::i32);
  return {where(is_known, losses, NAN), cast(equal(best, labels), y.dtype())};
}

std::vector<Value> squared_error(Value y, Value target) {
  expect_target(target, y.shape(), y);
  const Extents rows{y.rank() > 0 ? y.dim(0) : Extent(1), -1};
  const Value error = reshape(y, rows) - reshape(cast(target, y.dtype()), rows);
  return {sum(error * error, {1}), literal(y, 0)};
}

// Whether each of a node's indices, or lengths, is in range; absent if it has none that vary.
Value index_check(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (const auto* op = node.as<Recurrent>(); op != nullptr && op->has_lengths) {
    const Value lengths = rewriter[node.inputs.back()];
    return (lengths >= 0) & (lengths <= graph.dim(node.inputs[0], 0));
  }
  const int64_t axis = node.as<Gather>()            ? node.as<Gather>()->axis
                       : node.as<GatherElements>()  ? node.as<GatherElements>()->axis
                       : node.as<ScatterElements>() ? node.as<ScatterElements>()->axis
                       : node.as<Scatter>() || node.as<ScatterRuns>() ? 0
                                                                      : -1;
  if (axis < 0 || graph.constant(node.inputs[1])) return {};
  Extent extent = graph.dim(node.inputs[0], axis);
  if (node.as<ScatterRuns>()) extent -= graph.dim(node.inputs[2], 1) - 1;
  const Value indices = rewriter[node.inputs[1]];
  return (indices >= -extent) & (indices < extent);
}

}  // namespace

Value before_softmax(Value y) {
  const Value logits = y.rank() > 0 ? without_softmax(y, y.rank() - 1) : Value();
  return logits ? logits : y;
}

Graph with_loss(const Graph& graph, const Course& course, bool checks) {
  Rewriter rewriter(graph);
  std::vector<Value> in_range;
  for (const Node& node : graph.nodes) {
    rewriter.copy(node);
    if (const Value check = checks ? index_check(rewriter, node) : Value())
      in_range.push_back(check);
  }
  const Value y = rewriter[graph.outputs[0]];
  if (!is_float(y.dtype()) || y.size() == 0) {
    fail(Error::Kind::argument,
         "the loss is taken on the first output, '{}', which must hold "
         "floats, but is {}",
         course.source->outputs[0].name, text(y.form()));
  }
  rewriter.builder().names = {"loss"};
  const Value target = rewriter[graph.inputs[Forward::kFirstWeight + course.trained.size()]];
  std::vector<Value> outputs =
      (course.has_labels() ? cross_entropy : squared_error)(cast(y, course.real), target);
  outputs[kRowLosses] = outputs[kRowLosses] * pick(rewriter[graph.inputs[0]], 0, kShare);
  outputs.insert(outputs.end(), in_range.begin(), in_range.end());
  return rewriter.builder().finish(outputs);
}

}  // namespace rabbet::tune
