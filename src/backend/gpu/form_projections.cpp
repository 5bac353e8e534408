#include "backend/gpu/form_projections.h"

#include <algorithm>
#include <limits>

#include "backend/gpu/kernels/projection.h"
#include "ir/narrow.h"
#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet::gpu {
namespace {

// What a row's largest magnitude is scaled to, so that halves neither overflow nor lose digits.
constexpr double kScaledPeak = 1 << 14;

// Of a norm that a kernel takes in, which holds them all in shared memory.
constexpr int64_t kMostGains = 16384;

// Looks through the reshapes that leave each row as it is.
Expr rows_of(Expr x) {
  while (x.as<Reshape>() && !x[0].shape().empty() && x[0].shape().back() == x.shape().back())
    x = x[0];
  return x;
}

// The columns of a product from `first` on.
struct ProductColumns {
  const Node* product = nullptr;
  int64_t first = 0;
};

class ProjectionFormer {
 public:
  ProjectionFormer(const Graph& graph, bool decoder, DType halves, const DeviceLimits& limits)
      : graph_(graph), rewriter_(graph), decoder_(decoder), halves_(halves), limits_(limits) {}

  bool finds_any() const {
    return std::ranges::any_of(graph_.nodes, [&](const Node& node) { return projects(node); });
  }

  // A product that a gate has taken in is left without a reader, and dropped.
  Graph run() {
    for (const Node& node : graph_.nodes) {
      rewriter_.builder().names = node.names;
      Value y = projects(node) ? project(node, weights_of(node), {}, node) : gated(node);
      y ? rewriter_.set(node.outputs[0], y) : rewriter_.copy(node);
    }
    return rewriter_.finish();
  }

 private:
  bool projects(const Node& node) const {
    if (node.as<BlockMatMul>()) return true;
    if (!decoder_ || !node.as<MatMul>() || graph_.dtype(node.outputs[0]) != DType::f32)
      return false;
    const Extents& w = graph_.extents(node.inputs[1]);
    return graph_.constant(node.inputs[1]) && count(w, 0, w.size() - 2) == 1 && count(w) > 0;
  }

  // Each has a row for each column of the result.
  ValueList weights_of(const Node& product) {
    ValueList weights = rewriter_.operands(product);
    weights.erase(weights.begin());
    if (product.as<BlockMatMul>()) return weights;
    const Value w = rewriter_.builder().constant(narrow_source(weights[0].constant()));
    return {transpose(reshape(w, {w.dim(-2), w.dim(-1)}), {1, 0})};
  }

  // Of a product that nothing else reads by that way.
  ProductColumns columns_of(Expr x) const {
    if (rewriter_.uses(x.id()) != 1 || x.shape().empty()) return {};
    x = rows_of(x);
    int64_t first = 0;
    if (const View* view = x.as<View>()) {
      View whole = *view;
      first = whole.starts.back();
      whole.shape.back() = x[0].shape().back();
      if (!whole.permutes(x[0].shape()) || !std::ranges::is_sorted(whole.axes) ||
          rewriter_.uses(x[0].id()) != 2)
        return {};
      x = rows_of(x[0]);
    }
    return {x.node() != nullptr && projects(*x.node()) ? x.node() : nullptr, first};
  }

  // A Map of two products of the same rows, or of the two halves of one.
  Value gated(const Node& node) {
    const Map* const map = node.as<Map>();
    if (map == nullptr || node.inputs.size() != 2 || node.outputs.size() != 1) return {};
    const Form& type = graph_.form(node.outputs[0]);
    std::array<ProductColumns, 2> sides;
    std::array<ValueList, 2> weights;
    Program gate;
    std::array<int32_t, 2> terms{};
    for (size_t i = 0; i < sides.size(); ++i) {
      Expr side(graph_, node.inputs[i]);
      terms[i] = gate.input(static_cast<int32_t>(i), type.dtype);
      // An activation is a Map of its own, since it could have been its product's epilogue.
      if (const Node* const own = side.node(); side.as<Map>() && own->inputs.size() == 1 &&
                                               own->outputs.size() == 1 &&
                                               rewriter_.uses(side.id()) == 1) {
        side = {graph_, own->inputs[0]};
        terms[i] = gate.splice(own->as<Map>()->program, std::array{terms[i]})[0];
        merge(rewriter_.builder().names, own->names);
      }
      if (graph_.form(side.id()) != type) return {};
      sides[i] = columns_of(side);
      if (sides[i].product == nullptr) return {};
      for (const Value w : weights_of(*sides[i].product)) {
        weights[i].push_back(slice(w, 0, sides[i].first, type.shape.back()));
      }
      merge(rewriter_.builder().names, sides[i].product->names);
    }
    const Node &a = *sides[0].product, &b = *sides[1].product;
    if (a.inputs[0] != b.inputs[0] || hash(a.op) != hash(b.op) ||
        !std::ranges::equal(weights[0], weights[1], {}, &Value::type, &Value::type))
      return {};
    ValueList joined;
    for (size_t i = 0; i < weights[0].size(); ++i)
      joined.push_back(concat({weights[0][i], weights[1][i]}, 0));
    gate.results = gate.splice(map->program, terms);
    return project(a, joined, gate, node);
  }

  // What takes the place of `last`.
  Value project(const Node& product, const ValueList& weights, std::optional<Program> gate,
                const Node& last) {
    const BlockMatMul* const blocks = product.as<BlockMatMul>();
    Projection op{.blocks = blocks != nullptr ? *blocks : BlockMatMul{}, .gate = std::move(gate)};
    Extents rows = graph_.extents(last.outputs[0]);
    rows.back() = graph_.dim(product.inputs[0], -1);
    Value x = reshape(rewriter_[product.inputs[0]], rows), scaling;
    std::vector<Value> parts{x};
    if (!has_many_rows(rows)) {
      take_norm({graph_, product.inputs[0]}, op, parts[0], scaling);
    } else if (const CoreTerms terms = core_terms(op, weights[0].dtype(), halves_, limits_);
               terms.parts > 0 && terms.dtype != halves_) {
      // A tensor core reads many rows as they lie, so they are split beforehand.
      op.scaling = Projection::Scaling::rows;
      const Value peak = reduce(Reduce::Kind::max, abs(x), {-1});
      scaling = maximum(peak / kScaledPeak, std::numeric_limits<float>::min());
      parts.clear();
      for (x = x / scaling; std::ssize(parts) < terms.parts;
           x = x - cast(parts.back(), DType::f32)) {
        parts.push_back(cast(x, terms.dtype));
      }
    }
    ValueList operands{stack(parts, 0)};
    operands.append(weights.begin(), weights.end());
    if (scaling) operands.push_back(scaling);
    return rewriter_.builder().add(std::move(op), operands)[0];
  }

  // If `rows` are an RMS norm, perhaps with a gain, `x` becomes what goes into that.
  void take_norm(Expr rows, Projection& op, Value& x, Value& gain) {
    Expr normed = rows = rows_of(rows), factor;
    if (rows.is(Opcode::mul) && rows.node()->outputs.size() == 1) {
      const size_t side = rows[0].is_constant() ? 1 : 0;
      normed = rows[side];
      factor = rows[1 - side];
      if (!factor.is_value() || !factor.is_constant() || !normed.is_value() ||
          normed.shape() != rows.shape() || count(factor.shape()) != factor.shape().back())
        return;
      normed = rows_of(normed);
    }
    const Norm* const norm = normed.as<Norm>();
    if (norm == nullptr || norm->center || x.dim(-1) > kMostGains ||
        norm->axes != Dims{std::ssize(normed.shape()) - 1})
      return;
    op.scaling = Projection::Scaling::norm;
    op.epsilon = norm->epsilon;
    merge(rewriter_.builder().names, normed.node()->names);
    x = reshape(rewriter_[normed[0].id()], x.shape());
    gain = broadcast_to(reshape(factor ? rewriter_[factor.id()] : literal(x, 1), {1, -1}),
                        {1, x.dim(-1)});
  }

  const Graph& graph_;
  Rewriter rewriter_;
  bool decoder_;
  DType halves_;
  const DeviceLimits& limits_;
};

}  // namespace

Graph form_projections(Graph graph, bool decoder, DType halves, const DeviceLimits& limits,
                       const PassOptions& options) {
  ProjectionFormer former(graph, decoder, halves, limits);
  return former.finds_any() ? fuse_maps(former.run(), options) : std::move(graph);
}

}  // namespace rabbet::gpu
