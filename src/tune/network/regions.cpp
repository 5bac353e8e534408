#include "tune/network/regions.h"

#include <set>

namespace rabbet::tune {
namespace {

using Kind = IntegerForm::Kind;

// Whether every real that it gives comes from its activations, or from constants that get a code.
bool is_codable(const Survey& survey, int64_t node, const Link& link) {
  const auto& [form, lowered] = link;
  const bool codes_constants = form.codes_constants && form.kind == Kind::own_code;
  for (const TensorId id : survey.nodes()[node].inputs) {
    if (id < 0 || survey.is_activation(id)) continue;
    const Constant& constant = survey.tensors()[id].constant;
    const DType dtype = constant ? constant.type().dtype : survey.type(id).dtype;
    if (!is_float(dtype)) continue;
    if (dtype != DType::f32 || (constant && !constant.is_finite())) return false;
    if (form.codes_constants && !(codes_constants && constant)) return false;
  }
  for (const Node& primitive : lowered.graph.nodes) {
    const auto is_real_constant = [&](ValueId id) {
      return lowered.graph.constant(id) && is_float(lowered.graph.dtype(id));
    };
    if (!codes_constants && !primitive.as<Resize>() &&
        std::ranges::any_of(primitive.inputs, is_real_constant))
      return false;
    if (const auto* pad = primitive.as<Pad>(); pad && pad->fill.real != 0) return false;
  }
  const Bounds bounds = lowered.bounds();
  return bounds.low <= 0 && bounds.high >= 0 &&
         std::ranges::all_of(lowered.outputs,
                             [&](TensorId id) { return survey.is_activation(id); });
}

TensorId after_clamp(const Survey& survey, TensorId id) {
  const std::optional<int64_t> reader = survey.only_reader(id);
  const std::optional<Lowered> lowered = reader ? survey.lower(*reader) : std::nullopt;
  if (!lowered) return id;
  // Bounds that come from shapes may be others in another run.
  const auto is_fixed = [&](TensorId operand) {
    return operand < 0 || operand == id || survey.tensors()[operand].constant;
  };
  const Bounds bounds = lowered->bounds();
  const bool is_clamp = bounds.is_all && bounds.low <= 0 && bounds.high >= 0 &&
                        std::ranges::all_of(survey.nodes()[*reader].inputs, is_fixed);
  return is_clamp ? lowered->outputs[0] : id;
}

}  // namespace

Regions::Regions(const Survey& survey, std::span<const Weights> layers, int bits)
    : is_wanted(survey.tensors().size()),
      is_made(survey.tensors().size()),
      regions(std::ssize(survey.tensors())),
      codes(std::ssize(survey.tensors())) {
  std::vector<bool> is_reached(survey.tensors().size());
  std::set<int64_t> taken;
  for (const Weights& weights : layers) {
    for (const Product& product : weights.products) {
      products[product.node] = &product;
      taken.insert(product.absorbed.begin(), product.absorbed.end());
      is_reached[product.x] = is_wanted[product.x] = true;
      is_reached[product.y] = is_made[product.y] = true;
    }
  }

  // Forward: what can be computed from the products' integers.
  for (int64_t node = 0; node < std::ssize(survey.nodes()); ++node) {
    const Dims activations = survey.activations(node);
    if (survey.nodes()[node].is_nested || taken.contains(node) || activations.empty()) continue;
    const IntegerForm form = survey.writer().integer_form(node, bits);
    if (form.kind == Kind::none || form.kind == Kind::product) continue;
    forms[node] = form.kind;
    if (form.kind == Kind::shape_only ||
        !std::ranges::all_of(activations, [&](TensorId id) { return is_reached[id]; }))
      continue;
    std::optional<Lowered> lowered = survey.lower(node);
    if (!lowered) continue;
    Link link{form, *std::move(lowered)};
    if (!is_codable(survey, node, link)) continue;
    for (const TensorId id : link.lowered.outputs) is_reached[id] = true;
    links.emplace(node, std::move(link));
  }

  // Backward: of that, what leads to another product.
  for (int64_t node = std::ssize(survey.nodes()) - 1; node >= 0; --node) {
    const auto found = links.find(node);
    if (found == links.end()) continue;
    const auto& [form, lowered] = found->second;
    if (std::ranges::none_of(lowered.outputs, [&](TensorId id) { return is_wanted[id]; })) {
      links.erase(found);
      continue;
    }
    Dims ends = survey.activations(node);
    for (const TensorId id : ends) is_wanted[id] = true;
    for (const TensorId id : lowered.outputs) {
      is_made[id] = true;
      ends.push_back(id);
      if (form.kind == Kind::own_code) origins.push_back({id, after_clamp(survey, id)});
    }
    for (const TensorId id : ends) {
      regions.join(id, ends[0]);
      if (form.kind == Kind::same_code) codes.join(id, ends[0]);
    }
  }

  std::set<TensorId> entries;
  for (const auto& [node, product] : products) {
    if (is_wanted[product->y] || !survey.writer().traits.has_float_results)
      origins.push_back({product->y, after_clamp(survey, product->y)});
    if (!is_made[product->x] && entries.insert(product->x).second)
      origins.push_back({product->x, product->x});
  }
}

}  // namespace rabbet::tune
