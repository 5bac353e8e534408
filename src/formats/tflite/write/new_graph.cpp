#include "formats/tflite/write/new_graph.h"

#include "formats/tflite/operators.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/write/forms.h"

namespace rabbet::tflite {
namespace {

// Releases that have all the kernels of a kind that are used here. Some models run on older ones.
constexpr Release kHalves{1, 15}, kBytes{2, 8}, kWords{2, 12}, kRowScales{2, 18}, kNibbles{2, 20};

// The options that no operator reads, and that have fields.
std::string_view unread_layout(int tag) {
  constexpr int kCast = 37, kSparseToDense = 50, kUnique = 80, kRandomOptions = 114;
  if (tag == kCast) return "11";
  if (tag == kSparseToDense || tag == kUnique) return "1";
  return tag == kRandomOptions ? "88" : "";
}

}  // namespace

NewGraph::NewGraph(NewModel& model, size_t index, std::span<const Edition::Step* const> steps)
    : model_(model), original_(model.original), index_(index), tensors_(model, index, steps) {
  moved(original_.model.subgraphs[index].inputs);  // So that they come first.
  for (const Edition::Step* step : steps) {
    if (step->kind == Edition::Step::Kind::node) {
      add_node(*step);
    } else if (step->kind == Edition::Step::Kind::convert) {
      add_conversion(step->inputs[0], step->outputs[0]);
    } else {
      add_builtin(builtin::mul, 1, positions(step->inputs), tensors_.position(step->outputs[0]));
    }
  }
}

DType NewGraph::dtype_of(TensorId tensor) const {
  const Edition::Tensor* edited = model_.edited(tensor);
  return edited != nullptr ? edited->dtype : original_.tensors[tensor].def->type.dtype;
}

Dims NewGraph::positions(Dims tensors) {
  for (int64_t& tensor : tensors) tensor = tensors_.position(tensor);
  return tensors;
}

Field NewGraph::moved(const Dims& tensors) {
  Dims ids = tensors;
  for (int64_t& tensor : ids) tensor += original_.graphs[index_].first_tensor;
  return model_.out.integers(positions(ids));
}

void NewGraph::add_conversion(TensorId from, TensorId to) {
  constexpr int kCastOfHalves = 5, kQuantizeToWords = 2;
  const int64_t input = tensors_.position(from), output = tensors_.position(to);
  const DType source = dtype_of(from), target = dtype_of(to);
  if (!is_float(target)) {
    model_.needs(kBytes);
    add_builtin(builtin::quantize, target == DType::i16 ? kQuantizeToWords : 1, {input}, output);
  } else if (!is_float(source)) {
    add_dequantize(*model_.edited(from), input, output);
  } else {
    model_.needs(kWords);
    add_builtin(builtin::cast, kCastOfHalves, {input}, output);
  }
}

void NewGraph::add_dequantize(const Edition::Tensor& from, int64_t input, int64_t output) {
  constexpr int kOfBytes = 2, kOfWordsOrHalves = 3, kByChannel = 5, kOfNibbles = 6;
  int version = kOfWordsOrHalves;
  if (from.dtype == DType::i8) version = from.scales.size() > 1 ? kByChannel : kOfBytes;
  if (from.dtype == DType::i4) version = kOfNibbles;
  model_.needs(from.dtype == DType::f16 ? kHalves : from.dtype == DType::i4 ? kNibbles : kBytes);
  add_builtin(builtin::dequantize, version, {input}, output);
}

// Given integer weights themselves, LiteRT's kernels would round their float inputs to 8 bits.
int64_t NewGraph::dequantized(TensorId weights) {
  const auto [entry, is_new] = dequantized_.try_emplace(weights, 0);
  if (is_new) {
    const Edition::Tensor& stored = *model_.edited(weights);
    entry->second = tensors_.add({-1, DType::f32}, &stored.data.shape());
    add_dequantize(stored, tensors_.position(weights), entry->second);
  }
  return entry->second;
}

void NewGraph::add_node(const Edition::Step& step) {
  const Edition::Tensor* result = step.outputs.empty() ? nullptr : model_.edited(step.outputs[0]);
  if (result != nullptr && !result->scales.empty()) return add_integer_node(step, result->dtype);

  const NodeDef& node = *original_.nodes[step.node].def;
  Dims inputs;
  int version = 1;
  for (const TensorId input : step.inputs) {
    const Edition::Tensor* edited = model_.edited(input);
    const bool is_narrow = edited != nullptr && edited->data && edited->dtype != DType::f32;
    if (is_narrow &&
        (is_builtin(node, builtin::gather) || is_builtin(node, builtin::embedding_lookup)))
      return add_lookup(step, *edited);
    if (is_narrow && edited->block > 0) {
      // LiteRT's DEQUANTIZE takes no blocks.
      constexpr int kLayerWithBlocks = 13;
      version = kLayerWithBlocks;
      model_.needs(kNibbles);
    }
    inputs.push_back(is_narrow && edited->block == 0 ? dequantized(input)
                                                     : tensors_.position(input));
  }
  add_copy(step.node, version, inputs, positions(step.outputs));
}

void NewGraph::add_integer_node(const Edition::Step& step, DType activations) {
  const NodeDef& node = *original_.nodes[step.node].def;
  DType weights = DType::i8;
  Dims inputs;
  for (const TensorId input : step.inputs) {
    const Edition::Tensor* edited = model_.edited(input);
    if (edited != nullptr && edited->dtype == DType::i4) weights = DType::i4;
    if (edited != nullptr && edited->dtype == DType::i32 && activations == DType::i16) {
      Edition::Tensor bias = *edited;
      bias.dtype = DType::i64;
      inputs.push_back(tensors_.add(bias));
    } else {
      inputs.push_back(tensors_.position(input));
    }
  }
  model_.needs(activations == DType::i16 ? kWords : kBytes);
  if (is_builtin(node, builtin::fully_connected)) model_.needs(kRowScales);
  if (weights == DType::i4) model_.needs(kNibbles);
  add_copy(step.node, version_for(node, activations, weights), inputs, positions(step.outputs),
           true);
}

// Only the rows that are found become float32.
void NewGraph::add_lookup(const Edition::Step& step, const Edition::Tensor& table) {
  if (table.scales.empty()) {
    const Edition::Tensor rows{step.outputs[0], table.dtype};
    const int64_t found = tensors_.add(rows);
    add_copy(step.node, 1, positions(step.inputs), {found});
    add_dequantize(rows, found, tensors_.position(step.outputs[0]));
  } else if (is_builtin(*original_.nodes[step.node].def, builtin::gather)) {
    add_scaled_gather(step, table);
  } else {
    constexpr int kWithRowScales = 4;
    model_.needs(table.block > 0 ? kNibbles : kRowScales);
    add_copy(step.node, kWithRowScales, positions(step.inputs), positions(step.outputs));
  }
}

// GATHER takes only one scale. So that is 1, and the rows' own are gathered from a table too.
void NewGraph::add_scaled_gather(const Edition::Step& step, const Edition::Tensor& table) {
  constexpr int kOfBytes = 2;
  const TensorId result = step.outputs[0];
  const int64_t indices = tensors_.position(step.inputs[1]);
  const Edition::Tensor rows{result, DType::i8, {}, {1}};
  const int64_t codes = tensors_.add(rows), reals = tensors_.add({result, DType::f32});
  add_copy(step.node, kOfBytes, {tensors_.add({-1, DType::i8, table.data, {1}}), indices}, {codes});
  add_dequantize(rows, codes, reals);

  Shape column = table.data.shape(), found = original_.tensors[result].def->type.shape;
  for (size_t axis = 1; axis < column.size(); ++axis) {
    column[axis] = 1;
    if (axis <= found.size()) found[found.size() - axis] = 1;
  }
  const int64_t scales = tensors_.add_scales(table, DType::f32, column);
  const int64_t factors = tensors_.add({-1, DType::f32}, &found);
  add_copy(step.node, 1, {scales, indices}, {factors});
  add_builtin(builtin::mul, 1, {reals, factors}, tensors_.position(result));
}

void NewGraph::add(Fields fields, uint32_t code, const Dims& inputs, const Dims& outputs) {
  fields[node_slot::code] = Field::unless_zero(code);
  fields[node_slot::inputs] = model_.out.integers(inputs);
  fields[node_slot::outputs] = model_.out.integers(outputs);
  nodes_.push_back(model_.out.table(fields));
}

void NewGraph::add_builtin(int code, int version, const Dims& inputs, int64_t output) {
  Fields fields;
  if (code == builtin::mul) {
    fields[node_slot::tag] = Field::of(kMulOptions.tag.number);
    fields[node_slot::options] = model_.out.table({});
  }
  add(fields, model_.builtin_code(code, version), inputs, {output});
}

void NewGraph::add_copy(int64_t node, int version, const Dims& inputs, const Dims& outputs,
                        bool has_integers) {
  const Original::Node& old = original_.nodes[node];
  Fields fields = model_.out.copy(old.table, "---1--1a---1-4", "an operator");
  if (!old.def->custom_options.empty())
    fields[node_slot::custom] = model_.out.vector(old.def->custom_options, 1);
  if (!old.def->intermediates.empty())
    fields[node_slot::intermediates] = moved(old.def->intermediates);
  for (const int slot : {node_slot::tag, node_slot::second_tag})
    fields[slot + 1] = copied_options(old, slot, has_integers);
  add(fields, model_.copied_code(old.table, version), inputs, outputs);
}

// The options of either union follow their tag.
Field NewGraph::copied_options(const Original::Node& node, int tag_slot, bool has_integers) {
  const FlatTable table = node.table.table(tag_slot + 1);
  const OptionsTag tag{node.table.scalar<uint8_t>(tag_slot),
                       tag_slot == node_slot::tag ? OptionsUnion::first : OptionsUnion::second};
  if (!table || tag.number == 0) return {};
  const OptionsTable* known = node.def->op != nullptr ? node.def->op->options : nullptr;
  std::string_view layout;
  if (known != nullptr && known->tag == tag) {
    layout = {known->layout.data(), known->slots};
  } else if (tag.in_union == OptionsUnion::first) {
    layout = unread_layout(tag.number);
  }
  Fields fields = model_.out.copy(table, layout, fmt::format("the options of {}", node.def->type));
  if (has_integers) {
    // Scales are no powers of two, and a bias has the type that goes with the activations.
    for (const Option<bool> option : {kAddOptions.pot_scale_int16, kSubOptions.pot_scale_int16}) {
      if (option.tag == tag) fields[option.slot] = Field::of(false);
    }
    for (const Option<TypeCode> option :
         {kConv2DOptions.bias_type, kFullyConnectedOptions.bias_type}) {
      if (option.tag == tag) fields[option.slot] = {};
    }
  }
  return model_.out.table(fields);
}

Field NewGraph::signature(const FlatTable& table) {
  constexpr std::string_view kWhat = "a signature";
  FlatBuilder& out = model_.out;
  Fields fields = out.copy(table, "--aa4", kWhat);
  for (const int slot : {signature_slot::inputs, signature_slot::outputs}) {
    std::vector<Field> entries;
    for (const FlatTable& entry : table.tables(slot)) {
      // Tools that edit a graph leave its signatures as they were.
      const auto tensor = entry.scalar<uint32_t>(tensor_map_slot::tensor);
      if (tensor >= original_.model.subgraphs[index_].tensors.size()) continue;
      Fields named = out.copy(entry, "a-", kWhat);
      named[tensor_map_slot::tensor] =
          Field::of<uint32_t>(tensors_.position(original_.graphs[index_].first_tensor + tensor));
      entries.push_back(out.table(named));
    }
    fields[slot] = out.tables(entries);
  }
  return out.table(fields);
}

Field NewGraph::finish() {
  const SubgraphDef& graph = original_.model.subgraphs[index_];
  Fields fields = model_.out.copy(original_.graphs[index_].table,
                                  original_.model.is_circle ? "----a14" : "----a4", "a subgraph");
  fields[graph_slot::inputs] = moved(graph.inputs);
  fields[graph_slot::outputs] = moved(graph.outputs);
  fields[graph_slot::nodes] = model_.out.tables(nodes_);
  fields[graph_slot::tensors] = tensors_.finish();
  return model_.out.table(fields);
}

}  // namespace rabbet::tflite
