#include "tune/network/editor.h"

#include <set>

#include "ir/evaluate.h"

namespace rabbet::tune {
namespace {

using Step = Edition::Step;

Tensor vector_of(DType dtype, std::span<const double> elements) {
  return from_reals(dtype, {std::ssize(elements)}, elements);
}

// Whether saturation does all that a clamp would.
bool is_within(const Code& code, const Bounds& bounds) {
  const double slack = code.scale / 2;
  return decoded(code, encoded(code, -HUGE_VAL)) >= bounds.low - slack &&
         decoded(code, encoded(code, HUGE_VAL)) <= bounds.high + slack;
}

class Editor {
 public:
  Editor(const Survey& survey, const Regions* regions, const Codes* codes)
      : survey_(survey),
        regions_(regions),
        codes_(codes),
        result_{{}, std::vector<bool>(survey.nodes().size())} {}

  Edited run(std::span<const Choice> choices) {
    for (const Choice& choice : choices) take(choice);
    if (regions_) find_float_readers();
    for (int64_t node = 0; node < std::ssize(survey_.nodes()); ++node) {
      if (absorbed_.contains(node)) continue;
      const Listing::Node& listed = survey_.nodes()[node];
      Step step{Step::Kind::node, node, listed.inputs, listed.outputs};
      if (const auto found = products_.find(node); found != products_.end()) {
        add_product(std::move(step), found->second);
      } else if (is_link(node)) {
        add_link(std::move(step), regions_->links.at(node));
      } else {
        add_float(std::move(step));
      }
    }
    drop_unread_constants();
    return std::move(result_);
  }

 private:
  struct Chosen {
    const Choice& choice;
    size_t product;
  };

  void take(const Choice& choice) {
    const auto& [weights, width, narrowed] = choice;
    for (size_t i = 0; i < weights->products.size(); ++i) {
      const Product& product = weights->products[i];
      if (regions_ && !is_coded(width)) {
        for (const TensorId id : {product.x, product.y})
          float_regions_.insert(regions_->regions.find(id));
      }
      // A bias that is float32 does not fit other floats.
      const bool is_float32 = survey_.type(product.y).dtype == DType::f32;
      if (width == Width::source || width == Width::f16 || !(is_coded(width) || is_float32))
        continue;
      products_.emplace(product.node, Chosen{choice, i});
      result_.is_integer[product.node] = is_coded(width);
      for (const int64_t node : product.absorbed) {
        absorbed_.insert(node);
        result_.is_integer[node] = true;
      }
    }
    if (!narrowed) return;
    const TensorId id = add(narrowed->weights);
    for (const auto& [node, operand] : weights->readers) weights_[node].emplace_back(operand, id);
  }

  bool is_integer_region(TensorId id) const {
    return !float_regions_.contains(regions_->regions.find(id));
  }

  bool is_link(int64_t node) const {
    return regions_ && regions_->links.contains(node) &&
           is_integer_region(regions_->links.at(node).lowered.outputs[0]);
  }

  bool reads_only_shape(int64_t node) const {
    return regions_ && regions_->forms.contains(node) &&
           regions_->forms.at(node) == IntegerForm::Kind::shape_only;
  }

  void find_float_readers() {
    for (int64_t node = 0; node < std::ssize(survey_.nodes()); ++node) {
      if (is_link(node) || reads_only_shape(node)) result_.is_integer[node] = true;
      const Dims& inputs = survey_.nodes()[node].inputs;
      if (!result_.is_integer[node]) read_as_float_.insert(inputs.begin(), inputs.end());
    }
  }

  TensorId add(Edition::Tensor tensor) {
    result_.edition.tensors.push_back(std::move(tensor));
    return std::ssize(survey_.tensors()) + std::ssize(result_.edition.tensors) - 1;
  }
  Edition::Tensor& added(TensorId id) {
    return result_.edition.tensors[id - survey_.tensors().size()];
  }
  TensorId add_coded(TensorId like, const Code& code, Tensor data = {}) {
    return add({like, code.dtype, std::move(data), {code.scale}, code.zero});
  }
  TensorId add_step(Step::Kind kind, Dims inputs, TensorId output) {
    result_.edition.steps.push_back({kind, -1, std::move(inputs), {output}});
    return output;
  }

  // A constant of a tensor's factors or of their inverses; or -1 if all are 1.
  TensorId add_factors(TensorId id, bool inverse) {
    std::vector<double> factors;
    for (const double factor : codes_->factors(id))
      factors.push_back(inverse ? 1 / factor : factor);
    if (std::ranges::count(factors, 1.0) == std::ssize(factors)) return -1;
    Shape shape(survey_.type(id).shape.size(), 1);
    if (const std::optional<int64_t> axis = codes_->axis(id)) shape[*axis] = std::ssize(factors);
    return add({-1, DType::f32, from_reals(DType::f32, shape, factors)});
  }

  // The tensor itself if it is float32, or else a new one.
  TensorId as_float32(TensorId id) {
    return survey_.type(id).dtype == DType::f32 ? id : add({id, DType::f32});
  }

  TensorId coded(TensorId id) {
    if (coded_.contains(id)) return coded_[id];
    TensorId x = as_float32(id);
    if (x != id) add_step(Step::Kind::convert, {id}, x);
    if (const TensorId inverses = add_factors(id, true); inverses >= 0)
      x = add_step(Step::Kind::multiply, {x, inverses}, add({id, DType::f32}));
    return coded_[id] = add_step(Step::Kind::convert, {x}, add_coded(id, codes_->code(id)));
  }

  // A tensor has been written as integers.
  void publish(TensorId id, TensorId integers) {
    coded_[id] = integers;
    if (!survey_.tensors()[id].is_kept && !read_as_float_.contains(id)) {
      only_coded_.insert(id);
      return;
    }
    const TensorId factors = add_factors(id, false), y = as_float32(id);
    const TensorId x =
        add_step(Step::Kind::convert, {integers}, factors < 0 ? y : add({id, DType::f32}));
    if (factors >= 0) add_step(Step::Kind::multiply, {x, factors}, y);
    if (y != id) add_step(Step::Kind::convert, {y}, id);
  }

  void add_float(Step step) {
    for (const auto& [operand, id] : weights_[step.node]) step.inputs[operand] = id;
    for (TensorId& id : step.inputs) {
      if (only_coded_.contains(id)) id = coded_[id];  // Its shape is all that is read.
    }
    result_.edition.steps.push_back(std::move(step));
  }

  void add_product(Step step, const Chosen& chosen) {
    const Product& product = chosen.choice.weights->products[chosen.product];
    const TensorId y = product.y, w = weights_[step.node][0].second;
    const bool takes_integers = is_coded(chosen.choice.width);
    const bool gives_integers =
        takes_integers && (!survey_.writer().traits.has_float_results ||
                           (regions_->is_wanted[y] && is_integer_region(y)));
    step.inputs = {takes_integers ? coded(product.x) : product.x, w};
    step.outputs = {gives_integers ? add_coded(y, codes_->code(y)) : as_float32(y)};
    std::vector<double> bias = chosen.choice.narrowed->biases[chosen.product];
    if (gives_integers) {
      step.inputs.push_back(scale_rows(product, w, std::move(bias)));
    } else {
      step.inputs.push_back(bias.empty() ? -1 : add({-1, DType::f32, vector_of(DType::f32, bias)}));
    }
    if (step.inputs.back() < 0 && survey_.nodes()[step.node].inputs.size() < 3)
      step.inputs.pop_back();
    const TensorId result = step.outputs[0];
    result_.edition.steps.push_back(std::move(step));
    if (gives_integers) {
      publish(y, result);
    } else if (result != y) {
      add_step(Step::Kind::convert, {result}, y);
    }
  }

  // Divides the rows by their results' factors. Gives the bias, in steps of their sums, or -1.
  TensorId scale_rows(const Product& product, TensorId weights, std::vector<double> bias) {
    const std::vector<float> factors = codes_->factors(product.y);
    std::vector<float>& scales = added(weights).scales;
    std::vector<float> steps;
    for (size_t row = 0; row < scales.size(); ++row) {
      const float factor = factors[row % factors.size()];
      scales[row] /= factor;
      steps.push_back(scales[row] * codes_->code(product.x).scale);
      if (!bias.empty()) bias[row] = std::nearbyint(bias[row] / factor / steps[row]);
    }
    return bias.empty() ? -1 : add({-1, DType::i32, vector_of(DType::i32, bias), steps, 0, 0});
  }

  TensorId coded_constant(TensorId id) {
    const Tensor tensor = survey_.tensors()[id].constant.load();
    std::vector<double> values = to_reals(tensor);
    double low = 0, high = 0;
    for (const double x : values) {
      low = std::min(low, x);
      high = std::max(high, x);
    }
    const Code code = codes_->covering(low, high);
    for (double& x : values) x = encoded(code, x);
    return add_coded(id, code, from_reals(code.dtype, tensor.shape(), values));
  }

  void add_link(Step step, const Link& link) {
    const auto& [form, lowered] = link;
    const Bounds bounds = lowered.bounds();
    if (const TensorId y = lowered.outputs[0]; bounds.is_all && !lowered.graph.nodes.empty() &&
                                               form.kind == IntegerForm::Kind::same_code &&
                                               is_within(codes_->code(y), bounds))
      return publish(y, coded(survey_.activations(step.node)[0]));

    for (TensorId& id : step.inputs) {
      const Constant constant = id >= 0 ? survey_.tensors()[id].constant : Constant();
      if (survey_.is_activation(id)) {
        id = coded(id);
      } else if (form.codes_constants && constant && is_float(constant.type().dtype)) {
        id = coded_constant(id);
      }
    }
    const Dims listed = step.outputs;
    for (TensorId& id : step.outputs) {
      if (id >= 0) id = add_coded(id, form.result.value_or(codes_->code(id)));
    }
    const Dims results = result_.edition.steps.emplace_back(std::move(step)).outputs;
    for (size_t i = 0; i < listed.size(); ++i) {
      if (listed[i] < 0) continue;
      const Code& code = codes_->code(listed[i]);
      publish(listed[i],
              form.result.value_or(code) == code
                  ? results[i]
                  : add_step(Step::Kind::convert, {results[i]}, add_coded(listed[i], code)));
    }
  }

  // The nodes that made the weights which have been replaced.
  void drop_unread_constants() {
    std::set<TensorId> read;
    const auto is_needed = [&](TensorId id) {
      return id >= 0 && (read.contains(id) || survey_.tensors()[id].is_kept);
    };
    std::vector<Step> kept;
    std::vector<Step>& steps = result_.edition.steps;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      const bool is_folded = step->node >= 0 && survey_.is_folded(step->node);
      if (is_folded && std::ranges::none_of(step->outputs, is_needed)) continue;
      read.insert(step->inputs.begin(), step->inputs.end());
      kept.push_back(std::move(*step));
    }
    steps.assign(kept.rbegin(), kept.rend());
  }

  const Survey& survey_;
  const Regions* regions_;
  const Codes* codes_;
  Edited result_;
  // By node.
  std::map<int64_t, Chosen> products_;
  std::map<int64_t, std::vector<std::pair<int64_t, TensorId>>> weights_;  // Operands, and new ones.
  std::set<int64_t> absorbed_;
  // By listed tensor.
  std::set<TensorId> float_regions_, read_as_float_, only_coded_;
  std::map<TensorId, TensorId> coded_;
};

}  // namespace

Edited edit(const Survey& survey, std::span<const Choice> choices, const Regions* regions,
            const Codes* codes) {
  return Editor(survey, regions, codes).run(choices);
}

}  // namespace rabbet::tune
