#include "tune/network/layers.h"

#include "base/error.h"
#include "ir/evaluate.h"
#include "passes/pattern_matching.h"

namespace rabbet::tune {
namespace {

// Smaller ones gain nothing, unless activations then stay integers. Small tables are seldom
// learned.
constexpr int64_t kLeastWeights = 64, kLeastDepth = 4, kLeastTable = 1024, kLeastTableDepth = 8;
// Shorter rows lose too much in 4 bits, and save little.
constexpr int64_t kLeastNarrowDepth = 64;

Constant as_float32(const Constant& constant) {
  Builder builder;
  return cast(builder.constant(constant), DType::f32).constant();
}

// The same for a constant, its views and its casts.
uint64_t origin_key(const Constant& constant) {
  return constant.operands().size() == 1 ? origin_key(constant.operands()[0]) : constant.key();
}

std::optional<Dims> axis_order(const WeightUse& use, int64_t rank) {
  const auto normal = [&](int64_t axis) { return axis < 0 ? axis + rank : axis; };
  const int64_t rows = normal(use.row_axis), inner = normal(use.inner_axis.value_or(use.row_axis));
  if (rank < 2 || std::min(rows, inner) < 0 || std::max(rows, inner) >= rank) return {};
  Dims order{rows};
  for (const int64_t axis : iota(rank)) {
    if (axis != rows && axis != inner) order.push_back(axis);
  }
  if (inner != rows) order.push_back(inner);
  return order;
}

// Whether it only adds constants to its one input, and multiplies by them.
bool is_affine(const Lowered& lowered) {
  const Graph& graph = lowered.graph;
  if (graph.inputs.size() != 1 || graph.outputs.size() != 1) return false;
  return std::ranges::all_of(graph.nodes, [&](const Node& node) {
    const Expr y(graph, node);
    if (y.is(Opcode::div)) return y[1].is_constant();
    const bool is_linear = y.is(Opcode::add) || y.is(Opcode::sub) || y.is(Opcode::mul);
    return is_linear && (y[0].is_constant() || y[1].is_constant());
  });
}

// What a node gives for each channel when its input is `fill` throughout. Empty if that also varies
// along other axes.
std::vector<double> response(const Survey& survey, int64_t node, const Shape& shape, double fill) {
  const std::vector<double> elements(count(shape), fill);
  const auto lowered = survey.lower(node, Constant::of(from_reals(DType::f32, shape, elements)));
  if (!lowered) return {};
  const Constant& result = lowered->graph.constant(lowered->graph.outputs[0]);
  if (!result || result.type().shape != shape) return {};
  std::vector<double> values = to_reals(result.load());
  if (!std::ranges::all_of(values, [](double y) { return std::isfinite(y); })) return {};
  return values;
}

// Takes in a batch norm, or a bias that is a node of its own.
void absorb_affine(const Survey& survey, Weights& weights, Product& product) {
  constexpr double kFar = 0x1p24;  // So that a shift takes no digits from the slope.
  Shape shape(survey.type(product.y).shape.size(), 1);
  shape[product.y_axis] = weights.rows;
  while (const std::optional<int64_t> next = survey.only_reader(product.y)) {
    const std::optional<Lowered> lowered = survey.lower(*next);
    if (!lowered || !is_affine(*lowered)) return;
    // What follows from shapes would pass for a constant.
    const auto is_fixed = [&](TensorId id) {
      return id < 0 || id == product.y || survey.tensors()[id].constant;
    };
    if (!std::ranges::all_of(survey.nodes()[*next].inputs, is_fixed)) return;
    const std::vector<double> shifts = response(survey, *next, shape, 0);
    const std::vector<double> far = response(survey, *next, shape, kFar);
    if (shifts.empty() || far.empty()) return;
    const bool only_shifts = std::ranges::all_of(lowered->graph.nodes, [&](const Node& node) {
      return Expr(lowered->graph, node).is(Opcode::add);
    });
    if (!only_shifts && weights.is_shared) return;
    product.bias.resize(weights.rows);
    if (!only_shifts) weights.gains.resize(weights.rows, 1);
    for (int64_t row = 0; row < weights.rows; ++row) {
      const double gain = only_shifts ? 1 : (far[row] - shifts[row]) / kFar;
      if (!only_shifts) weights.gains[row] *= gain;
      product.bias[row] = product.bias[row] * gain + shifts[row];
    }
    product.absorbed.push_back(*next);
    product.y = lowered->outputs[0];
  }
}

// False if it is no constant with one value, or one for each row.
bool read_bias(const Survey& survey, int64_t rows, Product& product) {
  const Dims& inputs = survey.nodes()[product.node].inputs;
  if (inputs.size() < 3 || inputs[2] < 0) return true;
  const Constant& bias = survey.tensors()[inputs[2]].constant;
  if (!bias || !is_float(bias.type().dtype)) return false;
  const auto& [dtype, shape] = bias.type();
  if (count(shape) != 1 && (count(shape) != rows || shape.back() != rows)) return false;
  product.bias = to_reals(bias.load());
  product.bias.resize(rows, double{product.bias[0]});
  return std::ranges::all_of(product.bias, [](double b) { return std::isfinite(b); });
}

void add_product(const Survey& survey, int bits, int64_t node, Weights& weights) {
  const Listing::Node& listed = survey.nodes()[node];
  if (listed.is_nested || !survey.is_activation(listed.inputs[0])) return;
  const IntegerForm form = survey.writer().integer_form(node, bits);
  if (form.kind != IntegerForm::Kind::product) return;
  const std::optional<Lowered> lowered = survey.lower(node);
  if (!lowered) return;
  const TensorId x = listed.inputs[0], y = lowered->outputs[0];
  const Shape &from = survey.type(x).shape, &to = survey.type(y).shape;
  if (from.empty() || to.empty() || count(from) == 0) return;
  const Bounds bounds = lowered->bounds();
  Product product{.node = node,
                  .x = x,
                  .y = y,
                  .x_axis = normal_axis(form.channel_axis, std::ssize(from)),
                  .y_axis = normal_axis(form.channel_axis, std::ssize(to)),
                  .high = bounds.high};
  product.channels = from[product.x_axis];
  for (const Node& primitive : lowered->graph.nodes) {
    const Expr step(lowered->graph, primitive);
    if (const auto* conv = primitive.as<Conv>()) {
      product.window = conv->window;
      product.groups = conv->groups;
    }
    const bool is_known = step.is(Opcode::add) || step.is(Opcode::max) || step.is(Opcode::clamp);
    if (primitive.as<Map>() && !is_known) return;
  }
  const bool fits = to[product.y_axis] == weights.rows &&
                    weights.depth % (product.channels / product.groups) == 0;
  // Only a clamp from zero keeps its meaning when the channels are scaled.
  const bool is_clamped = std::isfinite(bounds.low) || std::isfinite(bounds.high);
  if (is_clamped && bounds.low != 0) product.high = 0;
  if (!fits || !read_bias(survey, weights.rows, product)) return;
  if (!is_clamped && survey.type(y).dtype == DType::f32) absorb_affine(survey, weights, product);
  weights.products.push_back(std::move(product));
}

// Empty if the weights stay as they are, perhaps for a `reason`.
std::vector<Width> widths_of(const Survey& survey, const QuantizeOptions& options,
                             const Weights& weights, const WeightUse& use,
                             std::string_view& reason) {
  const bool is_coded = !options.activations.empty() && !weights.products.empty();
  const int64_t size = weights.rows * weights.depth;
  const bool is_small = use.is_table ? size < kLeastTable || weights.depth < kLeastTableDepth
                                     : size < kLeastWeights || weights.depth < kLeastDepth;
  if (is_small && !is_coded) {
    reason = "its weights are too few to gain anything";
    return {};
  }
  const Tensor values = as_float32(weights.constant).load();
  const auto all_within = [&](float most) {
    return std::ranges::all_of(values.as<float>(), [=](float w) { return std::abs(w) <= most; });
  };
  // Larger ones are masks, which no scale serves together with the rest.
  constexpr float kLargestWeight = 1e30F, kLargestHalf = 65504;
  if (!all_within(kLargestWeight)) {
    reason = "its weights are not finite, or nearly so";
    return {};
  }
  std::vector<Width> widths;
  if (options.weights == "int4" && is_coded && weights.depth >= kLeastNarrowDepth)
    widths.push_back(Width::coded_int4);
  if (is_coded) widths.push_back(Width::coded_int8);
  const bool has_blocks = weights.constant.type().shape[weights.order.back()] % kBlock == 0;
  if (options.weights == "int4" && !is_coded && use.takes_blocks && has_blocks)
    widths.push_back(Width::int4);
  if (options.weights != "f16") widths.push_back(Width::int8);
  const bool is_half = survey.is_half(weights.tensor);
  if (!is_half && all_within(kLargestHalf)) widths.push_back(Width::f16);
  if (widths.empty() && !is_half) {
    reason = "its weights are too large for float16";
    return {};
  }
  widths.push_back(Width::source);
  return widths;
}

}  // namespace

Tensor Weights::matrix() const {
  const Tensor stored = as_float32(constant).load();
  Tensor result(DType::f32, {rows, depth});
  const Shape shape = permuted(stored.shape(), order);
  copy_strided(result.data(), dense_strides(shape), stored.data(),
               permuted(dense_strides(stored.shape()), order), shape, sizeof(float));
  for (size_t row = 0; row < gains.size(); ++row) {
    for (float& w : result.as<float>().subspan(row * depth, depth))
      w = static_cast<float>(w * gains[row]);
  }
  return result;
}

Tensor Weights::as_stored(const Tensor& matrix) const {
  Shape shape = permuted(constant.type().shape, order);
  shape.back() /= depth / matrix.shape()[1];
  const Dims back = inverse(order);
  Tensor stored(matrix.dtype(), permuted(shape, back));
  copy_strided(stored.data(), dense_strides(stored.shape()), matrix.data(),
               permuted(dense_strides(shape), back), stored.shape(), size_of(matrix.dtype()));
  return stored;
}

std::vector<Weights> find_weights(const Survey& survey, const QuantizeOptions& options,
                                  std::map<int64_t, std::string_view>& reasons) {
  std::vector<Weights> all;
  std::vector<WeightUse> uses;
  std::map<uint64_t, size_t> positions;
  std::map<uint64_t, int> readers;
  for (int64_t node = 0; node < std::ssize(survey.nodes()); ++node) {
    const Listing::Node& listed = survey.nodes()[node];
    for (const WeightUse& use : listed.weights) {
      const TensorId id = use.operand < std::ssize(listed.inputs) ? listed.inputs[use.operand] : -1;
      const Constant constant = id >= 0 ? survey.tensors()[id].constant : Constant();
      if (!constant || survey.is_folded(node)) continue;
      const Type& type = constant.type();
      const std::optional<Dims> order = axis_order(use, std::ssize(type.shape));
      if (!is_float(type.dtype) || bits_of(type.dtype) < 16 || type.size() == 0 || !order) continue;
      const uint64_t key = mix(mix(constant.key(), *order), listed.is_nested ? id : -1);
      const size_t position = positions.emplace(key, all.size()).first->second;
      if (position == all.size()) {
        const int64_t rows = type.shape[order->front()];
        all.push_back({id, constant, *order, rows, type.size() / rows});
        all.back().is_table = use.is_table;
        uses.push_back(use);
      }
      all[position].readers.push_back({node, use.operand});
      ++readers[origin_key(constant)];
      uses[position].takes_blocks &= use.takes_blocks;
    }
  }
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].is_shared = readers[origin_key(all[i].constant)] > 1;
    for (const auto& [node, operand] : all[i].readers) {
      if (options.data && options.weights != "f16" && operand == 1)
        add_product(survey, activation_bits(options), node, all[i]);
    }
    std::string_view reason;
    all[i].widths = widths_of(survey, options, all[i], uses[i], reason);
    for (const auto& [node, operand] : all[i].readers) {
      if (all[i].widths.empty()) reasons[node] = reason;
    }
  }
  std::erase_if(all, [](const Weights& weights) { return weights.widths.empty(); });
  return all;
}

}  // namespace rabbet::tune
