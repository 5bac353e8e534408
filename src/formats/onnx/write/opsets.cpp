#include "formats/onnx/write/opsets.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/onnx/fields.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/weights.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

// A node that is being rewritten. What it needs first is added to `graph`.
struct Raising {
  [[noreturn]] void refuse(std::string_view reason) const {
    const Bytes name = single(node.source, node::kName);
    rabbet::refuse("node '{}' ({}) cannot be raised from opset {} to {}: {}",
                   name.empty() && !node.outputs.empty() ? node.outputs[0] : name, node.type, from,
                   to, reason);
  }

  // The attribute's message; empty if it is absent.
  Bytes find(Bytes name) const {
    const AttributeProto* found = node.find(name);
    if (found && !single(found->message(), attribute::kReference).empty())
      refuse(fmt::format("its attribute '{}' is one of its function's", name));
    return found ? found->message() : Bytes();
  }
  bool has(Bytes name) const { return !find(name).empty(); }
  int64_t integer(Bytes name, int64_t fallback) const {
    return has(name) ? integer_field(find(name), attribute::kInteger) : fallback;
  }
  Bytes text(Bytes name, Bytes fallback) const {
    return has(name) ? single(find(name), attribute::kString) : fallback;
  }
  std::vector<double> reals(Bytes name) const {
    std::vector<double> found;
    for (Message message(find(name)); message.next();) {
      if (message.field() == delimited(attribute::kReals)) {
        for (const float real : message.get_packed_float()) found.push_back(real);
      } else if (message.wire_type() == protozero::pbf_wire_type::fixed32) {
        found.push_back(message.get_float());
      } else {
        message.skip();
      }
    }
    return found;
  }
  double real(Bytes name, double fallback) const {
    return !has(name) ? fallback : reals(name).empty() ? 0 : reals(name)[0];
  }

  void drop(Bytes names) {
    std::erase_if(node.attributes,
                  [&](const AttributeProto& each) { return has_word(names, each.name); });
  }
  void set(AttributeProto attribute) {
    drop(attribute.name);
    node.attributes.push_back(std::move(attribute));
  }
  Name input(size_t i) const { return i < node.inputs.size() ? node.inputs[i] : Name(); }
  void set_input(size_t i, Name name) {
    if (i >= node.inputs.size()) node.inputs.resize(i + 1);
    node.inputs[i] = name;
  }
  // An empty list means what an absent one does, unless it `is_needed`.
  void move_list(Bytes name, size_t i, bool is_needed = false) {
    const Dims list = integer_fields(find(name), attribute::kIntegers);
    if (!list.empty() || is_needed) set_input(i, graph.integers(list));
    drop(name);
  }

  // What the listing knows of the inputs that the node had in the source.
  TensorId id(size_t i) const {
    if (node.listed < 0) return -1;
    const Dims& inputs = index.listing.nodes[node.listed].inputs;
    return i < inputs.size() ? inputs[i] : -1;
  }
  Constant constant(size_t i) const {
    return id(i) < 0 ? Constant() : index.listing.tensors[id(i)].constant;
  }
  int64_t rank(size_t i) const {
    return index.type(id(i)) ? std::ssize(index.type(id(i))->shape) : -1;
  }
  DType float_type() const {
    return id(0) < 0 || node.is_coded ? DType::f32 : index.float_type(id(0));
  }

  // Its result `i` passes through one more node, which reads `others` too.
  void follow(size_t i, Bytes type, NameList others, std::vector<AttributeProto> attributes = {}) {
    const Name result = std::exchange(node.outputs[i], graph.names.fresh());
    others.insert(others.begin(), node.outputs[i]);
    after.insert(after.begin(), {type, {}, std::move(others), {result}, std::move(attributes)});
  }

  NodeProto& node;
  GraphProto& graph;
  const ListingIndex& index;
  int64_t from, to;
  std::vector<NodeProto> after;
};

// Gives input `i` so many more axes of extent 1 at its end.
void append_axes(Raising& r, size_t i, int64_t more) {
  if (more <= 0) return;
  Dims shape(r.rank(i), 0);
  shape.resize(shape.size() + more, 1);
  r.set_input(i, r.graph.add("Reshape", {r.input(i), r.graph.integers(shape)}));
}

void align_broadcast(Raising& r) {
  if (r.has("axis") && r.integer("broadcast", 0) != 0) {
    if (r.rank(0) < 0 || r.rank(1) < 0) r.refuse("the ranks of its inputs are not known");
    append_axes(r, 1, r.rank(0) - normal_axis(r.integer("axis", 0), r.rank(0)) - r.rank(1));
  }
  r.drop("axis broadcast");
}

void align_slopes(Raising& r) {
  if (r.rank(1) < 0 || (r.rank(1) == 1 && r.rank(0) < 0))
    r.refuse("the ranks of its inputs are not known");
  if (r.rank(1) == 1) append_axes(r, 1, r.rank(0) - 2);
}

void keep_selu_defaults(Raising& r) {
  if (!r.has("alpha")) r.set(AttributeProto::real("alpha", 1.6732F));
  if (!r.has("gamma")) r.set(AttributeProto::real("gamma", 1.0507F));
}

void drop_spatial(Raising& r) {
  if (r.integer("spatial", 1) == 0 && r.rank(1) != 1) r.refuse("it is not spatial");
  r.drop("spatial");
}

void expand_image_scaler(Raising& r) {
  const std::vector<double> bias = r.reals("bias");
  const DType dtype = r.float_type();
  r.node.type = "Mul";
  r.set_input(1, r.graph.scalar(dtype, r.real("scale", 1)));
  if (!bias.empty())
    r.follow(0, "Add", {r.graph.constant(from_reals(dtype, {std::ssize(bias), 1, 1}, bias))});
  r.drop("bias scale");
}

// The mask had the type of the data.
void cast_mask(Raising& r) {
  if (r.node.outputs.size() > 1 && !r.node.outputs[1].empty())
    r.follow(1, "Cast", {}, {AttributeProto::integer("to", code_of(r.float_type()))});
}

void move_bounds(Raising& r) {
  if (r.has("min")) r.set_input(1, r.graph.scalar(r.float_type(), r.real("min", 0)));
  if (r.has("max")) r.set_input(2, r.graph.scalar(r.float_type(), r.real("max", 0)));
  r.drop("min max");
}

void move_pads(Raising& r) {
  r.move_list(r.has("paddings") ? "paddings" : "pads", 1, true);
  if (r.real("value", 0) != 0) r.set_input(2, r.graph.scalar(r.float_type(), r.real("value", 0)));
  r.drop("value");
}

// A negative index set nothing, and now counts from the end.
void guard_indices(Raising& r) {
  GraphProto& graph = r.graph;
  const Name indices = graph.cast(r.input(0), DType::i64);
  const Name is_negative = graph.add("Less", {indices, graph.scalar(DType::i64, 0)});
  r.set_input(0, graph.add("Where", {is_negative, graph.scalar(DType::i64, INT32_MAX), indices}));
}

// Coordinates were asymmetric. The nearest was the one below along an axis that grows, and the one
// above along one that shrinks.
void state_coordinates(Raising& r) {
  GraphProto& graph = r.graph;
  std::vector<double> known = r.reals("scales");
  if (r.has("height_scale")) known = {1, 1, r.real("height_scale", 1), r.real("width_scale", 1)};
  const Name scales = known.empty()
                          ? r.input(1)
                          : graph.constant(from_reals(DType::f32, {std::ssize(known)}, known));
  if (r.constant(1)) known = to_reals(r.constant(1).load());
  const bool grows = known.empty() || std::ranges::max(known) > 1;
  const bool shrinks = known.empty() ? r.node.type == "Resize" : std::ranges::min(known) < 1;
  const bool is_nearest = r.text("mode", "nearest") == "nearest";

  r.node.type = "Resize";
  r.node.inputs = {r.input(0), {}, scales};
  r.node.attributes = {AttributeProto::text("coordinate_transformation_mode", "asymmetric")};
  if (!is_nearest) return r.set(AttributeProto::text("mode", "linear"));
  if (grows && shrinks) {
    const Name one = graph.scalar(DType::f32, 1);
    r.set(AttributeProto::text("nearest_mode", "ceil"));
    r.node.inputs[0] =
        graph.add("Resize", {r.input(0), {}, graph.add("Min", {scales, one})}, r.node.attributes);
    r.node.inputs[2] = graph.add("Max", {scales, one});
  }
  r.set(AttributeProto::text("nearest_mode", shrinks && !grows ? "ceil" : "floor"));
}

// Empty tensors stood for absent inputs, and one mode has gone.
void tidy_resize(Raising& r) {
  constexpr Bytes kMode = "coordinate_transformation_mode";
  if (r.from < 11) return;
  if (r.constant(1) && r.constant(1).type().size() == 0) r.set_input(1, {});
  if (r.constant(2) && r.constant(2).type().size() == 0) r.set_input(2, {});
  if (r.text(kMode, "") != "tf_half_pixel_for_nn") return;
  if (r.text("mode", "nearest") != "nearest" || r.text("nearest_mode", "") != "floor")
    r.refuse("tf_half_pixel_for_nn is gone, but for nearest neighbours with 'floor'");
  r.drop(kMode);
  r.set(AttributeProto::text("nearest_mode", "round_prefer_ceil"));
}

// It worked on all the axes from `axis` on, as one.
void flatten_for_softmax(Raising& r) {
  const int64_t axis = r.integer("axis", 1);
  r.drop("axis");
  if (axis == -1 || (r.rank(0) > 0 && axis == r.rank(0) - 1)) return;
  r.follow(0, "Reshape", {r.graph.add("Shape", {r.input(0)})});
  r.set_input(0, r.graph.add("Flatten", {r.input(0)}, {AttributeProto::integer("axis", axis)}));
}

void count_parts(Raising& r) {
  if (r.input(1).empty()) r.set(AttributeProto::integer("num_outputs", std::ssize(r.node.outputs)));
}

void rename_sampling(Raising& r) {
  const Bytes mode = r.text("mode", "");
  if (mode == "bilinear") r.drop("mode");
  if (mode == "bicubic") r.set(AttributeProto::text("mode", "cubic"));
}

// It had a scale for each group, which makes it an instance norm of [N,groups,rest].
void regroup_norm(Raising& r) {
  const int64_t groups = r.integer("num_groups", 1);
  if (r.constant(1) && r.constant(1).type().size() != groups) return;
  r.node.type = "InstanceNormalization";
  r.drop("num_groups stash_type");
  r.follow(0, "Reshape", {r.graph.add("Shape", {r.input(0)})});
  r.set_input(0, r.graph.add("Reshape", {r.input(0), r.graph.integers({0, groups, -1})}));
}

// An opset in which some operators changed their form or meaning. No model stops before opset 13,
// so each rewrite may use what that has.
struct Change {
  int64_t opset;
  const char* types;
  void (*rewrite)(Raising&);
};

constexpr Change kChanges[] = {
    {2, "LpPool GlobalLpPool",
     [](Raising& r) {
       const double p = r.real("p", 2);
       if (p != std::floor(p)) r.refuse("its p is no whole number");
       r.set(AttributeProto::integer("p", static_cast<int64_t>(p)));
     }},
    {4, "Concat", [](Raising& r) { r.set(AttributeProto::integer("axis", r.integer("axis", 1))); }},
    {5, "Reshape", [](Raising& r) { r.move_list("shape", 1, true); }},
    {6, "Selu", keep_selu_defaults},
    {6, "Tile", [](Raising& r) { r.refuse("it repeats along one axis"); }},
    {7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor", align_broadcast},
    {7, "PRelu", align_slopes},
    {7, "BatchNormalization Dropout GRU Gemm LSTM RNN",
     [](Raising& r) { r.drop("broadcast is_test output_sequence"); }},
    {9, "BatchNormalization", drop_spatial},
    {9, "Scan", [](Raising& r) { r.refuse("its operands have a batch axis"); }},
    {10, "Dropout", cast_mask},
    {10, "ImageScaler", expand_image_scaler},
    {10, "Slice",
     [](Raising& r) {
       r.move_list("starts", 1, true);
       r.move_list("ends", 2, true);
       r.move_list("axes", 3);
     }},
    {10, "TopK",
     [](Raising& r) {
       r.set_input(1, r.graph.integers({r.integer("k", 0)}));
       r.drop("k");
     }},
    {11, "Clip", move_bounds},
    {11, "OneHot", guard_indices},
    {11, "Pad", move_pads},
    {11, "Resize Upsample", state_coordinates},
    {11, "Scatter", [](Raising& r) { r.node.type = "ScatterElements"; }},
    {12, "Dropout", [](Raising& r) { r.drop("ratio"); }},  // It counts only in training.
    {13, "Hardmax LogSoftmax Softmax", flatten_for_softmax},
    {13, "ReduceSum Squeeze", [](Raising& r) { r.move_list("axes", 1); }},
    {13, "Resize", tidy_resize},
    {13, "Split", [](Raising& r) { r.move_list("split", 1); }},
    {13, "Unsqueeze", [](Raising& r) { r.move_list("axes", 1, true); }},
    {14, "BatchNormalization",
     [](Raising& r) {
       for (; r.node.outputs.size() > 1; r.node.outputs.pop_back()) {
         if (!r.node.outputs.back().empty()) r.refuse("it gives its statistics");
       }
     }},
    {16, "RoiAlign",
     [](Raising& r) {
       r.set(AttributeProto::text("coordinate_transformation_mode", "output_half_pixel"));
     }},
    {18,
     "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare",
     [](Raising& r) { r.move_list("axes", 1); }},
    {18, "Split", count_parts},
    {20, "DFT",
     [](Raising& r) {
       r.set_input(2, r.graph.scalar(DType::i64, static_cast<double>(r.integer("axis", 1))));
       r.drop("axis");
     }},
    {20, "GridSample", rename_sampling},
    {21, "GroupNormalization", regroup_norm},
};

void raise_graph(GraphProto& graph, int64_t from, int64_t to, const ListingIndex& index) {
  for (NodeProto& node : std::exchange(graph.nodes, {})) {
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) raise_graph(*attribute.graph, from, to, index);
    }
    Raising raising{node, graph, index, from, to};
    if (node.domain.empty() && !node.source.empty() && !node.outputs.empty()) {
      raising.drop("consumed_inputs");
      for (const Change& change : kChanges) {
        if (from < change.opset && change.opset <= to && has_word(change.types, node.type))
          change.rewrite(raising);
      }
    }
    graph.nodes.push_back(std::move(node));
    for (NodeProto& next : raising.after) graph.nodes.push_back(std::move(next));
  }
}

}  // namespace

void raise_opset(ModelProto& model, int64_t opset, const ListingIndex& index) {
  constexpr int64_t kIrOfAxes = 7, kIrOfBlocks = 10;
  const int64_t from = std::max<int64_t>(model.opsets.version(), 1);
  if (from >= opset) return;
  opset = std::max(opset, kOpsetOfAxes);
  raise_graph(model.graph, from, opset, index);
  model.opsets.require({}, opset);
  for (FunctionProto& function : model.functions) {
    const int64_t own = function.opsets.version();
    raise_graph(function.body, own > 0 ? own : from, opset, index);
    function.opsets.require({}, opset);
  }
  model.ir_version = std::max(model.ir_version, opset < kOpsetOfBlocks ? kIrOfAxes : kIrOfBlocks);
}

}  // namespace rabbet::onnx
