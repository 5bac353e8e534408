#include "tune/train/forward.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/signature.h"
#include "tune/train/batch.h"
#include "tune/train/lazy_rows.h"
#include "tune/train/loss.h"

namespace rabbet::tune {
namespace {

// How many of its declared first extent an input has.
int64_t batches_in(const TensorInfo& info, Value x) {
  if (!x || !info.has_rank || info.shape.empty() || info.shape[0].extent < 0 || x.rank() == 0)
    return 1;
  const int64_t each = info.shape[0].extent, given = x.dim(0);
  if (given == each) return 1;
  if (each == 0 || given == 0 || given % each != 0) {
    fail(Error::Kind::argument,
         "input '{}' has the wrong shape: expected {}, or a multiple of its "
         "first axis, found {}",
         info.name, text(info), text(x.form()));
  }
  return given / each;
}

}  // namespace

Operands::Operands(const Course& course, std::span<const Value> all)
    : inputs(all.first(course.source->inputs.size() + course.source->defaults.size())),
      target(all[inputs.size()]),
      settings(all[inputs.size() + 1]),
      state(all.subspan(inputs.size() + 2)) {}

Forward::Forward(const Course& course, const Operands& operands, const ReadsAll& reads_all)
    : course_(course),
      operands_(operands),
      reads_all_(reads_all),
      outer_(operands.settings.builder()) {}

Value Forward::input(Value outer, bool is_batched) {
  if (!outer) return {};
  outer_inputs_.push_back(outer);
  batched_.push_back(is_batched);
  Form form = outer.form();
  if (is_batched) form.shape[0] = form.shape[0] / batches_;
  return inner_.input(std::move(form));
}

void Forward::tell_reads(const Graph& graph) const {
  for (size_t i = 0; i < course_.trained.size(); ++i) {
    if (LazyRows::suits(course_, i) &&
        !LazyRows::suffices_for(graph, graph.inputs[kFirstWeight + i]))
      reads_all_(i);
  }
}

Graph Forward::lower(bool for_loss) {
  const Source& source = *course_.source;
  input(operands_.settings);
  std::map<uint64_t, std::pair<Value, size_t>> weights;
  for (size_t i = 0; i < course_.trained.size(); ++i)
    weights[course_.weight(i).constant.key()] = {input(operands_.state[i]), i};
  input(operands_.target);

  std::vector<Value> given;
  for (const Value x : operands_.inputs) {
    const size_t i = given.size();
    const int64_t batches = i < source.inputs.size() ? batches_in(source.inputs[i], x) : 1;
    if (batches > 1 && batches_ > 1 && batches != batches_) {
      fail(Error::Kind::argument, "input '{}' holds {} batches, but an earlier one {}",
           source.inputs[i].name, batches, batches_);
    }
    batches_ = std::max(batches_, batches);
    given.push_back(input(x, batches > 1));
  }
  for (const Constant& first : source.state) given.push_back(inner_.constant(first));

  inner_.stand_in = [&](const Constant& constant) {
    const auto found = weights.find(constant.key());
    if (found == weights.end()) return Value();
    const auto [held, i] = found->second;
    return cast(transpose(held, inverse(course_.trained[i].order)), constant.type().dtype);
  };
  std::vector<Value> results = source.lower(inner_, given, {});
  inner_.stand_in = nullptr;
  const auto state = results.begin() + std::ssize(source.outputs);
  results.erase(state, state + std::ssize(source.state));
  if (for_loss) results = {course_.has_labels() ? before_softmax(results[0]) : results[0]};
  Graph graph = inner_.finish(results);
  tell_reads(graph);
  return batches_ == 1 ? std::move(graph) : repeat_batch(graph, batched_, batches_);
}

ValueList Forward::add(const Op& op, std::span<const Value> operands) {
  const auto* call = std::get_if<HostCall>(&op);
  if (call == nullptr) return outer_.add(op, operands);
  ValueList& results = calls_[call->function];
  if (results.empty()) results = outer_.add(op, operands);
  return results;
}

std::vector<Value> Forward::add_all(const Graph& graph) {
  std::vector<Value> values(graph.values.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) values[graph.inputs[i]] = outer_inputs_[i];
  const auto values_of = [&](const ValueIds& ids) {
    std::vector<Value> found;
    for (const ValueId id : ids)
      found.push_back(graph.constant(id) ? outer_.constant(graph.constant(id)) : values[id]);
    return found;
  };
  for (const Node& node : graph.nodes) {
    outer_.names = node.names;
    const ValueList results = add(node.op, values_of(node.inputs));
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  return values_of(graph.outputs);
}

// The running graph's values for these, of which any may be absent.
std::vector<Value> Forward::outside(std::span<const Value> values) {
  ValueIds ids;
  for (const Value x : values) {
    if (x) ids.push_back(x.id());
  }
  const Graph part = extract(inner_.graph(), inner_.graph().inputs, ids);
  const std::vector<int32_t> uses = count_uses(part);
  for (size_t i = 0; i < batched_.size(); ++i) {
    if (batched_[i] && uses[part.inputs[i]] > 0)
      refuse("it depends on the data, so the model takes only the batch that its file fixes");
  }
  tell_reads(part);
  std::vector<Value> found = add_all(part);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!values[i]) found.insert(found.begin() + i, Value());
  }
  outer_.names = inner_.names;
  return found;
}

Extents Forward::elements_of(Value value) { return Dims(outer_.elements(outside({&value, 1})[0])); }

// A node stands for the call, so that no gradient passes it unnoticed.
std::vector<Value> Forward::call(Builder& /*builder*/, const HostFunction& function,
                                 std::span<const Value> operands) {
  HostCall node{std::make_shared<const HostFunction>(function)};
  for (const Value result : outer_.call(function, outside(operands))) {
    node.results.emplace_back(result.type());
    calls_[node.function].push_back(result);
  }
  ValueList present;
  for (const Value x : operands) {
    if (x) present.push_back(x);
  }
  const ValueList results = inner_.add(std::move(node), present);
  return {results.begin(), results.end()};
}

}  // namespace rabbet::tune
