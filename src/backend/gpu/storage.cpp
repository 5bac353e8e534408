#include "backend/gpu/storage.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

namespace rabbet::gpu {
namespace {

// Rounds to nearest even.
uint16_t half_bits(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  const uint32_t sign = bits >> 16 & 0x8000;
  if (magnitude >= 0x47800000) return sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
  // Below the normal range, adding 0.5 leaves the rounded result in the low bits.
  if (magnitude < 0x38800000) {
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000);
  }
  return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

// Turns floats into halves, which then fill the first half of their memory. Activations are mostly
// of one sign, so a sum suffers from the total of its weights' errors: a weight that is close to a
// tie rounds whichever way brings that total back toward zero.
void narrow(std::byte* elements, const Packing& packing) {
  constexpr float kLeeway = 0x1p-14f, kSmallest = 0x1p-14f, kLargest = 65000;
  std::vector<float> totals(packing.sum_stride);
  for (int64_t i = 0; i < packing.size;) {
    for (float& total : totals) {
      float exact = 0;
      std::memcpy(&exact, elements + 4 * i, sizeof exact);
      const float size = std::abs(exact);
      const bool normal = size > kSmallest && size < kLargest;
      const float leeway = normal ? size * kLeeway : 0;
      const uint16_t bits = half_bits(exact - std::clamp(total, -leeway, leeway));
      const uint32_t widened = (bits & 0x8000u) << 16 | (((bits & 0x7fffu) << 13) + 0x38000000);
      if (normal) total += std::bit_cast<float>(widened) - exact;
      std::memcpy(elements + 2 * i++, &bits, sizeof bits);
    }
  }
}

bool only_moves(const Node& node) {
  return node.as<View>() || node.as<Reshape>() || node.as<Concat>() || node.as<Pad>();
}

// Values that may share memory must share their type. Gives one value for each such family.
std::vector<ValueId> families(const Graph& graph) {
  std::vector<ValueId> heads(graph.values.size());
  std::iota(heads.begin(), heads.end(), 0);
  const auto head = [&](ValueId value) {
    while (heads[value] != value) value = heads[value] = heads[heads[value]];
    return value;
  };
  for (const Node& node : graph.nodes) {
    if (!only_moves(node)) continue;
    for (const ValueId value : node.inputs) heads[head(value)] = head(node.outputs[0]);
  }
  for (ValueId value = 0; value < std::ssize(heads); ++value) heads[value] = head(value);
  return heads;
}

}  // namespace

uint64_t weight_key(const Constant& constant, const Packing& packing) {
  const uint64_t key = mix(constant.key(), static_cast<uint64_t>(packing.dtype));
  return mix(mix(key, packing.size), packing.strides);
}

std::shared_ptr<const std::byte> pack(const Constant& constant, const Packing& packing) {
  const Type& type = constant.type();
  const Constant::Strided source = constant.view();
  const bool has_gaps = packing.size != type.size();
  if (packing.dtype == type.dtype && !has_gaps && is_dense(type.shape, packing.strides) &&
      is_dense(type.shape, source.strides)) {
    return {source.owner, source.data};
  }
  const size_t bytes = packing.size * size_of(type.dtype);
  const std::shared_ptr<std::byte> packed = allocate(bytes);
  if (has_gaps) std::memset(packed.get(), 0, bytes);
  copy_strided(packed.get(), packing.strides, source.data, source.strides, type.shape,
               size_of(type.dtype));
  if (packing.dtype != type.dtype) narrow(packed.get(), packing);
  return packed;
}

void store_as_half(Graph& graph, const std::function<bool(const Node&)>& runs_here) {
  const std::vector<ValueId> heads = families(graph);
  std::vector<bool> follows(heads.size()), wanted(heads.size()), fixed(heads.size());
  const auto mark = [&](std::vector<bool>& marks, const std::vector<ValueId>& values) {
    for (const ValueId value : values) marks[heads[value]] = true;
  };
  mark(fixed, graph.inputs);
  mark(fixed, graph.outputs);
  for (const Node& node : graph.nodes) {
    const bool after_product = std::any_of(node.inputs.begin(), node.inputs.end(),
                                           [&](ValueId value) { return follows[value]; });
    for (const ValueId value : node.outputs) {
      follows[value] = is_float(graph.dtype(value)) && (is_product(node) || after_product);
      if (follows[value]) wanted[heads[value]] = true;
    }
    if (is_product(node)) mark(wanted, node.inputs);
    if (!only_moves(node) && !runs_here(node)) {
      mark(fixed, node.inputs);
      mark(fixed, node.outputs);
    }
  }
  for (ValueId value = 0; value < std::ssize(heads); ++value) {
    if (graph.constant(value)) fixed[heads[value]] = true;
  }
  for (ValueId value = 0; value < std::ssize(heads); ++value) {
    DType& dtype = graph.values[value].type.dtype;
    if (dtype == DType::f32 && wanted[heads[value]] && !fixed[heads[value]]) dtype = DType::f16;
  }
}

}  // namespace rabbet::gpu
