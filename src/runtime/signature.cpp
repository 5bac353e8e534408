#include "runtime/signature.h"

#include <algorithm>

#include "base/error.h"
#include "formats/containers.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

void refuse_unsupported(const Source& source) {
  std::string list;
  for (const OperatorUse& use : source.operators) {
    if (!use.problem.empty()) {
      list += fmt::format("{}{} ({})", list.empty() ? "" : "; ", use.name, use.problem);
    }
  }
  if (!list.empty()) refuse("the model has unsupported operators: {}", list);
}

uint64_t free_axes(const TensorInfo& info) {
  uint64_t free = info.has_rank && info.kind == Tensor::Kind::array ? 0 : ~uint64_t{0};
  for (size_t axis = 0; axis < std::min<size_t>(info.shape.size(), 64); ++axis)
    free |= uint64_t{info.shape[axis].extent < 0} << axis;
  return free;
}

void check_input(const TensorInfo& info, const Tensor& found) {
  if (info.kind != Tensor::Kind::array) return;  // It was checked as it was taken apart.
  const bool has_type = info.dtype == in_public(found.dtype());
  // Callers of other runtimes give a sample rate or a flag as an array of one element.
  const bool is_scalar = info.shape.empty() && found.size() == 1;
  if (!has_type || !(is_scalar || admits(info, found.shape()))) {
    fail(Error::Kind::argument, "input '{}' has the wrong {}: expected {}, found {}", info.name,
         has_type ? "shape" : "type", text(info), text(type_of(found)));
  }
}

std::string container_text(Tensor::Kind kind, DType keys, DType values) {
  if (kind == Tensor::Kind::sequence) return fmt::format("a sequence of {}", name_of(values));
  return fmt::format("{} from {} to {}", kind == Tensor::Kind::map ? "a map" : "a sequence of maps",
                     name_of(keys), name_of(values));
}

}  // namespace

bool admits(const TensorInfo& info, const Shape& shape) {
  const auto fits = [](const Dimension& axis, int64_t extent) {
    return axis.extent < 0 || axis.extent == extent;
  };
  return !info.has_rank ||
         std::equal(info.shape.begin(), info.shape.end(), shape.begin(), shape.end(), fits);
}

std::string names_of(std::span<const TensorInfo> tensors) {
  constexpr size_t kMostListed = 16;  // A decoder has dozens.
  std::string list;
  for (const TensorInfo& info : tensors.first(std::min(tensors.size(), kMostListed))) {
    list += fmt::format("{}'{}'", list.empty() ? "" : ", ", info.name);
  }
  return list.empty() ? "none" : tensors.size() > kMostListed ? list + ", ..." : list;
}

std::string described(const Tensor& tensor) {
  if (!tensor) return "no tensor";
  if (tensor.kind() == Tensor::Kind::array) return text(type_of(tensor));
  const DType keys = tensor.items().empty() ? tensor.dtype() : tensor.items()[0].dtype();
  return container_text(tensor.kind(), keys, tensor.dtype());
}

std::string text(const TensorInfo& info) {
  if (info.kind != Tensor::Kind::array)
    return container_text(info.kind, info.key_dtype, info.dtype);
  std::string axes;
  for (const Dimension& axis : info.shape) {
    if (!axes.empty()) axes += ',';
    if (axis.extent >= 0) {
      axes += std::to_string(axis.extent);
    } else {
      axes += axis.name.empty() ? "?" : axis.name;
    }
  }
  return fmt::format("{}[{}]", name_of(info.dtype), info.has_rank ? axes : "...");
}

SignatureFunction::SignatureFunction(std::shared_ptr<const Source> source,
                                     const std::vector<std::string>& extra_outputs,
                                     const Limits& limits)
    : source_(std::move(source)),
      inputs_(source_->inputs),
      outputs_(source_->outputs),
      limits_(limits),
      input_containers_(std::ranges::count_if(inputs_, is_container)),
      output_containers_(std::ranges::count_if(outputs_, is_container)) {
  refuse_unsupported(*source_);
  for (const size_t i : source_->unranked) inputs_[i].has_rank = false;
  inputs_.insert(inputs_.end(), source_->defaults.begin(), source_->defaults.end());
  for (const TensorInfo& info : inputs_)
    varying_.push_back(source_->has_few_shapes ? 0 : free_axes(info));
  varying_.resize(varying_.size() + input_containers_, ~uint64_t{0});
  for (const std::string& name : extra_outputs) {
    const auto same = [&](const TensorInfo& output) { return output.name == name; };
    if (std::none_of(outputs_.begin(), outputs_.end(), same)) {
      outputs_.push_back({.name = name, .has_rank = false});
    }
  }
}

void SignatureFunction::free_inputs() {
  for (TensorInfo& info : inputs_) {
    for (Dimension& axis : info.shape) axis.extent = -1;
    info.has_rank = false;
  }
  std::ranges::fill(varying_, ~uint64_t{0});
}

std::span<const Stretches::value_type> SignatureFunction::stretches() const {
  if (outputs_.size() > source_->outputs.size()) return {};
  return source_->stretches;
}

void SignatureFunction::check(std::span<const Tensor* const> inputs) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (*inputs[i]) {
      check_input(inputs_[i], *inputs[i]);
    } else if (i < source_->inputs.size() && !inputs_[i].is_optional) {
      fail(Error::Kind::argument, "input '{}' is missing: expected {}", inputs_[i].name,
           text(inputs_[i]));
    }
  }
}

// Files often give one name to axes that need not agree, so this only explains a failure.
void SignatureFunction::blame_named_axes(std::span<const Tensor> inputs,
                                         const Error& failure) const {
  if (failure.kind() != Error::Kind::model) return;
  std::map<std::string_view, std::pair<std::string_view, int64_t>> seen;
  for (size_t i = 0; i < std::min(inputs.size(), inputs_.size()); ++i) {
    const TensorInfo& info = inputs_[i];
    for (size_t axis = 0; axis < std::min(info.shape.size(), inputs[i].shape().size()); ++axis) {
      const std::string& name = info.shape[axis].name;
      const int64_t extent = inputs[i].shape()[axis];
      const auto [first, expected] = seen.try_emplace(name, info.name, extent).first->second;
      if (name.empty() || expected == extent) continue;
      fail(Error::Kind::argument, "the axis '{}' is {} in input '{}' but {} in input '{}': {}",
           name, expected, first, extent, info.name, failure.what());
    }
  }
}

std::vector<Value> SignatureFunction::lower(Builder& builder,
                                            std::span<const Value> operands) const {
  const size_t own = source_->outputs.size();
  if (outputs_.size() == own) return source_->lower(builder, operands, {});

  std::unordered_map<std::string, Value> seen;
  for (size_t i = 0; i < inputs_.size(); ++i) seen[inputs_[i].name] = operands[i];
  std::vector<Value> results = source_->lower(
      builder, operands, [&](std::string_view /*node*/, std::string_view tensor, Value value) {
        seen[std::string(tensor)] = value;
      });
  for (size_t i = own; i < outputs_.size(); ++i) {
    const Value extra = seen[outputs_[i].name];
    if (!extra) fail(Error::Kind::argument, "the model computes no tensor '{}'", outputs_[i].name);
    results.insert(results.begin() + static_cast<ptrdiff_t>(i), extra);
  }
  return results;
}

std::optional<size_t> SignatureFunction::find(const std::string& name, bool input) const {
  const std::vector<TensorInfo>& tensors = input ? inputs_ : outputs_;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].name == name) return i;
  }
  if (!source_->signatures.empty()) {
    const Signature& signature = source_->signatures[0];
    for (const auto& [alias, i] : input ? signature.inputs : signature.outputs) {
      if (alias == name) return i;
    }
  }
  return {};
}

size_t SignatureFunction::position(const std::string& name, bool input) const {
  if (const std::optional<size_t> i = find(name, input)) return *i;
  fail(Error::Kind::argument, "the model has no {} '{}': expected {}", input ? "input" : "output",
       name, names_of(input ? source_->inputs : outputs_));
}

std::vector<Tensor> SignatureFunction::order_inputs(const Tensors& tensors) const {
  std::vector<Tensor> ordered(inputs_.size());
  for (const auto& [name, tensor] : tensors) {
    const size_t i = position(name, true);
    if (ordered[i]) fail(Error::Kind::argument, "input '{}' is given twice", inputs_[i].name);
    ordered[i] = tensor;
  }
  return ordered;
}

std::vector<Tensor> SignatureFunction::order_outputs(const Tensors& tensors) const {
  std::vector<Tensor> ordered(outputs_.size());
  for (const auto& [name, tensor] : tensors) ordered[position(name, false)] = tensor;
  return ordered;
}

}  // namespace rabbet
