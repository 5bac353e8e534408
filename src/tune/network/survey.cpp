#include "tune/network/survey.h"

#include "base/error.h"
#include "passes/pattern_matching.h"
#include "tune/network/probe.h"

namespace rabbet::tune {

Bounds Lowered::bounds() const {
  Bounds bounds;
  Expr y(graph, graph.outputs[0]);
  while (true) {
    if (const auto [x, low] = with_number(y, Opcode::max); x) {
      bounds.low = std::max(bounds.low, low);
      y = x;
    } else if (const auto [other, high] = with_number(y, Opcode::min); other) {
      bounds.high = std::min(bounds.high, high);
      y = other;
    } else if (y.is(Opcode::clamp) && y[1].number() && y[2].number()) {
      bounds.low = std::max(bounds.low, y[1].number().value_or(0));
      bounds.high = std::min(bounds.high, y[2].number().value_or(0));
      y = y[0];
    } else {
      break;
    }
  }
  bounds.is_all = y.is_value() && !y.node() && !y.is_constant() && graph.outputs.size() == 1;
  return bounds;
}

Survey::Survey(const Workshop& workshop, const Source& source, Writer& writer,
               const std::optional<std::vector<Tensor>>& sample)
    : writer_(writer), is_folded_(nodes().size()), readers_(tensors().size()) {
  for (const Listing::Tensor& tensor : tensors()) {
    known_.push_back(tensor.constant);
    is_half_.push_back(tensor.constant && size_of(tensor.constant.type().dtype) == 2);
  }
  for (int64_t node = 0; node < std::ssize(nodes()); ++node) {
    for (const TensorId id : nodes()[node].inputs) {
      if (id >= 0) readers_[id].push_back(node);
    }
    fold(node);
  }
  if (!sample) return;
  Probe(workshop, source, writer.listing, {}, [&](TensorId id, Value value) {
    writer.listing.tensors[id].type = value.form().present();
    if (!known_[id]) known_[id] = value.constant();
  }).run(*sample);
}

void Survey::fold(int64_t node) {
  const Dims& inputs = nodes()[node].inputs;
  if (std::ranges::any_of(inputs, [&](TensorId id) { return id >= 0 && !known_[id]; })) return;
  const std::optional<Lowered> lowered = lower(node);
  if (!lowered || inputs.empty() || inputs[0] < 0) return;
  // What expands its operands is smaller as it is.
  int64_t room = 0;
  for (const TensorId id : inputs) room += id >= 0 ? known_[id].type().size() : 0;
  const Graph& graph = lowered->graph;
  const auto fits = [&](ValueId id) { return graph.constant(id) && graph.type(id).size() <= room; };
  if (!std::ranges::all_of(graph.outputs, fits)) return;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const TensorId id = lowered->outputs[i];
    writer_.listing.tensors[id].constant = known_[id] = graph.constant(graph.outputs[i]);
    is_half_[id] = is_half_[inputs[0]];
  }
  is_folded_[node] = true;
}

const Type& Survey::type(TensorId id) const {
  const std::optional<Type>& type = tensors()[id].type;
  if (!type) fail("'{}' is not computed", tensors()[id].name);
  return *type;
}

bool Survey::is_activation(TensorId id) const {
  return id >= 0 && !known_[id] && tensors()[id].type && is_float(type(id).dtype);
}

Dims Survey::activations(int64_t node) const {
  Dims found = nodes()[node].inputs;
  std::erase_if(found, [&](TensorId id) { return !is_activation(id); });
  return found;
}

std::optional<int64_t> Survey::only_reader(TensorId id) const {
  const Dims& readers = readers_[id];
  if (tensors()[id].is_kept || readers.size() != 1 || nodes()[readers[0]].is_nested) return {};
  return readers[0];
}

std::optional<Lowered> Survey::lower(int64_t node, const Constant& stand_in) const try {
  const Listing::Node& listed = nodes()[node];
  if (!listed.is_pure) return {};
  Builder builder;
  Lowered lowered;
  std::vector<Value> operands;
  for (const TensorId id : listed.inputs) {
    Value& operand = operands.emplace_back();
    if (id < 0) continue;
    if (known_[id] || (stand_in && is_activation(id))) {
      operand = builder.constant(known_[id] ? known_[id] : stand_in);
    } else if (tensors()[id].type) {
      operand = builder.input(type(id));
      lowered.inputs.push_back(id);
    } else {
      return {};
    }
  }
  const std::vector<Value> all = writer_.lower(builder, node, operands);
  std::vector<Value> results;
  for (size_t i = 0; i < listed.outputs.size(); ++i) {
    if (listed.outputs[i] < 0) continue;
    if (i >= all.size() || !all[i]) return {};
    results.push_back(all[i]);
    lowered.outputs.push_back(listed.outputs[i]);
  }
  if (results.empty()) return {};
  lowered.graph = builder.finish(results);
  return lowered;
} catch (const Error& error) {
  if (error.kind() == Error::Kind::cancelled || error.kind() == Error::Kind::file) throw;
  return {};
}

}  // namespace rabbet::tune
