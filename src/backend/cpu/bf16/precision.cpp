#include "backend/cpu/bf16/precision.h"

#include <sys/auxv.h>

#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/isa.h"
#include "ir/narrow.h"

namespace rabbet::cpu {
namespace {

// A shorter sum is likely to turn coordinates, and fewer columns would leave a tile idle.
constexpr int64_t kLeastBf16Depth = 16, kLeastBf16GroupColumns = 8;
// With fewer weights, float32 is as fast: moving the sums takes longer than making them.
constexpr int64_t kLeastAmxWeights = 257, kLeastDotWeights = 1024;
// Fewer weights are not worth halving.
constexpr int64_t kLeastHalved = 2048;

// AVX-512 BF16, which AMX comes with, or Arm's BF16.
bool has_bf16_products() {
#ifdef __x86_64__
  return isa() == Isa::avx512 && __builtin_cpu_supports("avx512bf16");
#else
  return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#endif
}

int64_t groups_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->groups;
  return node.as<ConvTranspose>() ? node.as<ConvTranspose>()->groups : 1;
}

bool has_kernel(const Graph& graph, const Node& node) {
  return general_family_of(graph, {.anchor = node}) != nullptr;
}

// For a product with constant weights of this shape.
bool multiplies_bf16(const Node& node, const Shape& weights) {
  if (!has_bf16_products() || count(weights) < (has_amx() ? kLeastAmxWeights : kLeastDotWeights))
    return false;
  if (node.as<MatMul>()) {
    const int64_t depth = weights.end()[-2];
    return depth >= kLeastBf16Depth && count(weights) == depth * weights.back();
  }
  // One channel is a signal or a mask, whose values lie closer together than bfloat16's.
  const int64_t groups = groups_of(node);
  return weights.back() > 1 && count(weights, 1, weights.size()) >= kLeastBf16Depth &&
         (groups == 1 || weights[0] / groups >= kLeastBf16GroupColumns);
}

// x86's dot products only double the rate, and on a large map Winograd's method saves more.
bool is_faster_as_floats([[maybe_unused]] const Graph& graph, [[maybe_unused]] const Node& node) {
#ifdef __x86_64__
  constexpr int64_t kLeastPixels = 24 * 24;
  const auto* conv = node.as<Conv>();
  const Dims ones{1, 1};
  return !has_amx() && conv != nullptr && conv->groups == 1 && conv->window.size == Dims{3, 3} &&
         conv->window.strides == ones && conv->window.dilations == ones &&
         graph.dim(node.inputs[0], -1).typical() >= kLeastBf16Depth &&
         (graph.dim(node.outputs[0], 1) * graph.dim(node.outputs[0], 2)).typical() >= kLeastPixels;
#else
  return false;
#endif
}

Map cast_map(DType from, DType to) {
  Program program;
  program.results = {program.add({Opcode::cast, to, {program.input(0, from)}})};
  return {program};
}

Constant cast_constant(const Constant& constant, DType to) {
  return Constant::fold(cast_map(constant.type().dtype, to), {&constant, 1}, constant.type().shape,
                        to);
}

ValueId add_like(Graph& graph, ValueId like, DType dtype) {
  graph.values.push_back(value_of_form({dtype, graph.extents(like)}));
  return static_cast<ValueId>(graph.values.size() - 1);
}

void round_weights(Graph& graph, Node& node) {
  const Constant weights = graph.constant(node.inputs[1]);
  if (!weights || weights.type().dtype != DType::f32) return;
  // Depthwise filters, and those over a few planes, are too few to matter.
  const Family* family = general_family_of(graph, {.anchor = node});
  if (family != &kProductFamily && family != &kConvTransposeFamily) return;
  const Shape& shape = weights.type().shape;
  const DType stored = narrow_dtype(weights);
  Constant rounded;
  if (multiplies_bf16(node, shape) && !is_faster_as_floats(graph, node)) {
    rounded = stored == DType::bf16 ? narrow_source(weights) : cast_constant(weights, DType::bf16);
  } else if (stored == DType::f32 && count(shape) >= kLeastHalved &&
             (node.as<MatMul>() ? shape.end()[-2] >= kLeastBf16Depth : shape.back() > 1)) {
    rounded = cast_constant(cast_constant(weights, DType::bf16), DType::f32);
  }
  if (!rounded) return;
  node.inputs[1] = add_like(graph, node.inputs[1], rounded.type().dtype);
  graph.values[node.inputs[1]].constant = std::move(rounded);
}

// It only picks elements, so its operands and its result have one type.
bool keeps_type(const Graph& graph, const Node& node) {
  return is_move(node) || pools_bf16(graph, node);
}

// How a node takes an operand that is stored as bfloat16.
enum class Reading : uint8_t {
  rounds,   // It would round it anyway.
  cannot,   // It is a layer, but reads only float32.
  passes,   // It is a Map: that depends on who reads its results.
  must_not  // It may need every bit.
};

Reading reading_of(const Graph& graph, const Node& node, size_t position) {
  if (node.as<Map>()) return has_kernel(graph, node) ? Reading::passes : Reading::must_not;
  if (node.as<Attention>() && position < 3 && has_kernel(graph, node)) return Reading::rounds;
  if (position > 0) return Reading::must_not;
  if (is_bf16_product(graph, node)) return Reading::rounds;
  const auto* reduce = node.as<Reduce>();
  const bool layer = node.as<Conv>() || node.as<ConvTranspose>() || node.as<Pool>() ||
                     node.as<Resize>() || (reduce != nullptr && reduce->kind == Reduce::Kind::mean);
  return layer ? Reading::cannot : Reading::must_not;
}

// Values that may share memory must share their type, so each fact is kept for a whole family.
class Storage {
 public:
  explicit Storage(const Graph& graph) : graph_(graph), facts_(graph.values.size()) {
    for (ValueId value = 0; value < std::ssize(facts_); ++value) facts_[value].head = value;
    for (const Node& node : graph.nodes) {
      for (const ValueId value : keeps_type(graph, node) ? node.inputs : ValueIds())
        join(value, node.outputs[0]);
      // Queries, keys and values have one type too.
      for (size_t i = 1; node.as<Attention>() && i < 3; ++i) join(node.inputs[i], node.inputs[0]);
    }
    for (ValueId value = 0; value < std::ssize(facts_); ++value) {
      if (graph.producer(value) == nullptr || graph.dtype(value) != DType::f32)
        of(value).fixed = true;
      if (graph.dtype(value) != DType::f32) of(value).exact = true;
    }
    for (const ValueId value : graph.outputs) of(value).fixed = of(value).exact = true;
    for (const Node& node : graph.nodes) note_writer(node);
    std::for_each(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& n) { note_reader(n); });
  }

  bool is_narrow(ValueId value) {
    const Facts& f = of(value);
    return !f.fixed && f.stored && f.free && (!f.loses || (f.feature && !f.exact));
  }

 private:
  struct Facts {
    ValueId head;
    bool fixed = false;    // Something cannot read or write bfloat16.
    bool stored = false;   // It is in memory, however Maps join kernels.
    bool free = false;     // A kernel rounds it in its registers, or gains by its type.
    bool summed = false;   // It is the result of a product of bfloat16.
    bool loses = false;    // Something would not round it anyway.
    bool feature = false;  // It follows from a convolution, as masks and positions do not.
    bool exact = false;    // It reaches an output, a norm or an index, with no layer between.
  };

  Facts& of(ValueId value) {
    while (facts_[value].head != value)
      value = facts_[value].head = facts_[facts_[value].head].head;
    return facts_[value];
  }

  void join(ValueId a, ValueId b) { of(a).head = of(b).head; }

  // What is pooled to one pixel costs nothing to hold, and weighs on all pixels.
  bool is_pooled(ValueId value) const {
    const Extents& shape = graph_.extents(value);
    return shape.size() < 3 || always_equal(count(shape, 1, shape.size() - 1), 1);
  }

  void note_writer(const Node& node) {
    if (node.as<Concat>() || pools_bf16(graph_, node)) of(node.outputs[0]).stored = true;
    if (keeps_type(graph_, node)) return;
    const bool passes = node.as<Map>() || node.as<Pool>() || node.as<Resize>();
    const bool feature =
        node.as<Conv>() || node.as<ConvTranspose>() ||
        (passes && std::ranges::any_of(node.inputs, [&](ValueId v) { return of(v).feature; }));
    const bool summed = is_bf16_product(graph_, node);
    const bool finishes = node.as<Map>() && std::ranges::any_of(node.inputs, [&](ValueId v) {
                            return of(v).summed && !of(v).stored;
                          });
    const bool writes = (passes || is_product(node)) && has_kernel(graph_, node);
    for (const ValueId value : node.outputs) {
      of(value).feature |= feature && !is_pooled(value);
      of(value).fixed |= !writes;
      of(value).summed |= summed;
      of(value).free |= summed || finishes;
    }
  }

  void note_reader(const Node& node) {
    if (keeps_type(graph_, node)) return;
    const bool exact = std::ranges::any_of(node.outputs, [&](ValueId v) { return of(v).exact; });
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Reading reading = reading_of(graph_, node, i);
      Facts& facts = of(node.inputs[i]);
      facts.fixed |= reading == Reading::cannot || reading == Reading::must_not;
      facts.exact |= reading == Reading::must_not || (reading == Reading::passes && exact);
      facts.free |= node.as<Attention>() != nullptr;
      facts.stored |= reading != Reading::passes;
      facts.loses |= reading != Reading::rounds;
    }
  }

  const Graph& graph_;
  std::vector<Facts> facts_;
};

// The Map's program with casts from and to the operands and results that are now bfloat16.
Program with_casts(const Graph& graph, const Node& node, const std::vector<bool>& narrowed) {
  Program program;
  SmallVector<int32_t> operands;
  for (const ValueId value : node.inputs) {
    const int32_t input = program.input(static_cast<int32_t>(operands.size()), graph.dtype(value));
    operands.push_back(narrowed[value] ? program.add({Opcode::cast, DType::f32, {input}}) : input);
  }
  program.results = program.splice(node.as<Map>()->program, operands);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (narrowed[node.outputs[i]])
      program.results[i] = program.add({Opcode::cast, DType::bf16, {program.results[i]}});
  }
  return program;
}

void narrow_values(Graph& graph) {
  std::vector<bool> narrowed(graph.values.size());
  Storage storage(graph);
  for (ValueId value = 0; value < std::ssize(narrowed); ++value) {
    narrowed[value] = storage.is_narrow(value);
    if (narrowed[value]) graph.values[value] = value_of_form({DType::bf16, graph.extents(value)});
  }
  std::vector<Node> nodes;
  const auto add = [&](Node node) {
    for (const ValueId value : node.outputs)
      graph.values[value].producer = static_cast<int32_t>(nodes.size());
    nodes.push_back(std::move(node));
  };
  const auto any = [&](const ValueIds& values) {
    return std::ranges::any_of(values, [&](ValueId value) { return narrowed[value]; });
  };
  for (Node& node : graph.nodes) {
    if (node.as<Map>() && (any(node.inputs) || any(node.outputs)))
      node.op = Map{with_casts(graph, node, narrowed)};
    if (node.as<Map>() || keeps_type(graph, node) || !any(node.outputs)) {
      add(std::move(node));
      continue;
    }
    const ValueId wide = add_like(graph, node.outputs[0], DType::f32);
    Node cast{cast_map(DType::f32, DType::bf16), {wide}, node.outputs, node.names};
    node.outputs = {wide};
    add(std::move(node));
    add(std::move(cast));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace

void round_to_bf16(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (is_product(node)) round_weights(graph, node);
  }
  if (has_bf16_products()) narrow_values(graph);
}

}  // namespace rabbet::cpu
