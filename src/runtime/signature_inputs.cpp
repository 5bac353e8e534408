// Made-up inputs, for reports and benchmarks.
#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "runtime/axis_names.h"
#include "runtime/signature.h"

namespace rabbet {
namespace {

// Floats are noise in [0, 1), and so are quantized integers over their range. Other integers are
// 1, which serves as an index, a length and a mask, and strings are "1".
Tensor made_up_array(const TensorInfo& info, const Shape& shape) {
  check_tensor(info.dtype, shape);
  Tensor tensor(info.dtype, shape);
  if (info.dtype == DType::string) {
    std::ranges::fill(tensor.as<std::string>(), "1");
    return tensor;
  }
  const bool quantized = !info.quantization.scales.empty() || bits_of(info.dtype) == 8;
  Pace pace;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    pace();
    const uint64_t noise = mix(info.name.size(), static_cast<uint64_t>(i)) >> 40;
    Scalar value{.whole = 1};
    if (is_float(info.dtype)) {
      value = scalar(static_cast<double>(noise) * 0x1p-24, info.dtype);
    } else if (quantized && is_integer(info.dtype)) {
      value = convert({.whole = static_cast<int64_t>(noise)}, DType::i64, info.dtype);
    }
    set_element(tensor, i, value);
  }
  return tensor;
}

// A container holds one element.
Tensor made_up(const TensorInfo& info, const Shape& shape) {
  if (info.kind == Tensor::Kind::array) return made_up_array(info, shape);
  if (info.kind == Tensor::Kind::sequence)
    return Tensor::sequence(info.dtype, {made_up_array(info, shape)});
  return Tensor::map(made_up_array({.dtype = info.key_dtype}, {1}),
                     made_up_array(info, Shape(info.kind == Tensor::Kind::map ? 1 : 2, 1)));
}

std::string listed(const AxisNames& names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "'" : ", '") + name + "'";
  return list;
}

// Whole formulas, and the names in them.
AxisNames axis_names(std::span<const TensorInfo> inputs) {
  AxisNames names;
  for (const TensorInfo& info : inputs) {
    for (const Dimension& axis : info.shape) {
      if (axis.extent >= 0 || axis.name.empty()) continue;
      names.insert(axis.name);
      extent_of_axis(axis.name, {}, names);
    }
  }
  return names;
}

// Adds the extents that the tensors give to named axes. Files often give one name to axes that need
// not agree, so only the caller's own word binds.
AxisExtents with_those_of(std::span<const TensorInfo> inputs, std::span<const Tensor> tensors,
                          const AxisExtents& asked) {
  AxisExtents known = asked;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = tensors[i].shape();
    for (size_t axis = 0; axis < std::min(inputs[i].shape.size(), shape.size()); ++axis) {
      const std::string& name = inputs[i].shape[axis].name;
      if (name.empty()) continue;
      const int64_t extent = known.try_emplace(name, shape[axis]).first->second;
      if (extent != shape[axis] && asked.contains(name)) {
        fail(Error::Kind::argument, "the axis '{}' is given as {}, but is {} in input '{}', {}",
             name, extent, shape[axis], inputs[i].name, text(shape));
      }
    }
  }
  return known;
}

// A free axis takes the extent of its name, or else the stored one; a first axis is otherwise a
// batch of one. If that leaves any open, those that have names are added to `missing`.
std::optional<Shape> default_shape(const TensorInfo& info, const AxisExtents& known,
                                   AxisNames& missing) {
  if (!info.has_rank) return info.stored_shape.empty() ? std::optional<Shape>() : info.stored_shape;
  Shape shape;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    const auto& [fixed, name] = info.shape[axis];
    const int64_t usual = axis < info.stored_shape.size() ? info.stored_shape[axis]
                          : axis == 0 && fixed < 0        ? 1
                                                          : fixed;
    AxisNames lacking;
    const bool is_named = fixed < 0 && !name.empty();
    shape.push_back(is_named ? extent_of_axis(name, known, lacking).value_or(usual) : usual);
    if (shape.back() < 0) missing.merge(lacking);
  }
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) return {};
  return shape;
}

}  // namespace

std::vector<Tensor> SignatureFunction::fill_inputs(const Tensors& tensors,
                                                   const Shapes& shapes) const {
  const Allowance allowance(limits_);
  std::vector<Tensor> filled = order_inputs(tensors);
  const AxisNames axes = axis_names(inputs_);
  AxisExtents asked;
  AxisNames twofold;  // Taken as inputs, though an axis could be meant.
  for (const auto& [name, shape] : shapes) {
    const std::optional<size_t> i = find(name, true);
    if (!i && !axes.contains(name)) {
      fail(Error::Kind::argument,
           "the model has no input '{}', and no such axis: its axes are {}, and its inputs {}",
           name, axes.empty() ? "unnamed" : listed(axes), names_of(source_->inputs));
    }
    if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
      fail(Error::Kind::argument, "the shape {} for '{}' is negative", text(shape), name);
    }
    if (!i && shape.size() != 1) {
      fail(Error::Kind::argument, "'{}' is an axis: expected one number, found {}", name,
           text(shape));
    }
    if (axes.contains(name) && shape.size() == 1) {
      if (!i || !admits(inputs_[*i], shape)) {
        asked[name] = shape[0];
        continue;
      }
      twofold.insert(name);
    }
    if (!filled[*i]) filled[*i] = made_up(inputs_[*i], shape);
    if (filled[*i].kind() == Tensor::Kind::array && filled[*i].shape() != shape) {
      fail(Error::Kind::argument, "input '{}' is given the shape {} and a tensor of shape {}", name,
           text(shape), text(filled[*i].shape()));
    }
  }

  const AxisExtents known = with_those_of(inputs_, filled, asked);
  for (const std::string& name : twofold) {
    if (known.contains(name)) continue;
    fail(Error::Kind::argument,
         "'{}' is ambiguous, since an input and an axis have that name: give the axis its extent "
         "through the shape of an input that has it",
         name);
  }
  AxisNames missing;
  const TensorInfo* open = nullptr;
  for (size_t i = 0; i < source_->inputs.size(); ++i) {
    if (filled[i]) continue;
    const std::optional<Shape> shape = default_shape(source_->inputs[i], known, missing);
    if (!shape && !open) open = &inputs_[i];
    if (!open) filled[i] = made_up(inputs_[i], *shape);
  }
  if (open) {
    fail(Error::Kind::argument, "input '{}' is {}, which has free axes: give its shape{}",
         open->name, text(*open),
         missing.empty() ? "" : ", or by name the extent of " + listed(missing));
  }
  return filled;
}

}  // namespace rabbet
