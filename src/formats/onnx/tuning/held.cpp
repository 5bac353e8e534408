#include "formats/onnx/tuning/held.h"

#include <algorithm>

#include "formats/onnx/attributes.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {

constexpr int64_t kFirstWithTypeCode = 6;  // Before that opset, Cast has a name.

HeldTensors::HeldTensors(const Body& body) : body_(body), held_(body.names.size() + 1) {
  for (NameSlot slot = 0; slot < std::ssize(body.names); ++slot) {
    if (body.origins[slot])
      held_[slot + 1] = {body.origins[slot], slot, body.constants[slot].type()};
  }
  for (const SourceNode& node : body.nodes) {
    if (node.built_in && node.outputs[0] != kNoSlot && input(node, 0))
      held_[node.outputs[0] + 1] = result_of(node);
  }
}

Dims HeldTensors::integers(const Held& list) const {
  const bool is_list = list && list.is_exact && list.type.dtype == DType::i64;
  return is_list ? to_integers(body_.constants[list.root].load()) : Dims();
}

Held HeldTensors::result_of(const SourceNode& node) const {
  const NodeAttributes attributes(node);
  Held held = input(node, 0);
  auto& [dtype, shape] = held.type;
  if (node.type == "Identity") return held;
  if (node.type == "Transpose" && shape.size() == 2) {
    if (attributes.integers("perm") == Dims{0, 1}) return held;
    std::swap(shape[0], shape[1]);
    held.is_flipped = !held.is_flipped;
    return held;
  }
  held.is_exact = false;
  if (node.type == "Cast" && node.opset >= kFirstWithTypeCode) {
    dtype = attributes.dtype("to");
  } else if (node.type.ends_with("DequantizeLinear")) {
    const Held& scale = input(node, 1);
    dtype = attributes.dtype("output_dtype", scale ? scale.type.dtype : DType::f32);
  } else if (node.type == "Reshape") {
    Shape asked = integers(input(node, 1));
    if (asked.empty() || *std::ranges::min_element(asked) < -1 || std::ranges::count(asked, 0) > 0)
      return {};
    if (const auto open = std::ranges::find(asked, -1); open != asked.end()) {
      *open = 1;
      *open = count(shape) / count(asked);
    }
    shape = std::move(asked);
  } else {
    return {};
  }
  return held;
}

}  // namespace rabbet::onnx
