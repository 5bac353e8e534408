#include "backend/cpu/kernel.h"

#include <algorithm>
#include <cmath>

namespace rabbet::cpu {
namespace {

// Handing work to another thread, and fetching its results, costs about this much.
constexpr double kLeastTaskSeconds = 4e-6;
// A few tasks a thread even out cores of unequal speed.
constexpr double kAmpleTaskSeconds = 1e-4;
// A run is cancelled between tasks.
constexpr double kMostTaskSeconds = 0.05;

Operand hold(const Site& site, const Constant& constant, bool aligned) {
  const auto weight = site.cache.get<Packed>(mix(constant.key(), aligned ? 1 : 2), [&] {
    auto made = std::make_shared<Packed>();
    made->bytes = constant.type().bytes();
    if (site.slab == nullptr) {
      made->memory = allocate(made->bytes);
    } else if (!aligned) {
      const Constant::Strided view = constant.view();
      if (is_dense(constant.type().shape, view.strides)) made->memory = {view.owner, view.data};
    }
    if (!made->memory) {
      const auto tensor = std::make_shared<Tensor>(constant.load());
      made->memory = {tensor, tensor->data()};
    }
    return made;
  });
  site.held.push_back(weight);
  const auto& [dtype, shape] = constant.type();
  return {dtype, shape, broadcast_strides(shape), Operand::kConstant,
          reinterpret_cast<intptr_t>(weight->memory.get())};
}

}  // namespace

Operand Site::operand(const Constant& constant) const { return hold(*this, constant, true); }
Operand Site::table(const Constant& constant) const { return hold(*this, constant, false); }

Operand Site::operand(ValueId id) const {
  if (graph.constant(id)) return operand(graph.constant(id));
  const Place& place = plan.places[id];
  const auto& [dtype, shape] = graph.type(id);
  Operand result{dtype,
                 shape,
                 broadcast_strides(shape, place.strides),
                 Operand::kArena,
                 place.offset * static_cast<int64_t>(size_of(dtype)),
                 place.ring};
  if (place.space == Place::Space::arena) {
    result.offset += plan.buffers[place.root].offset;
  } else if (place.space == Place::Space::band) {
    result.base = Operand::kBand;
    result.offset += place.root;
  } else {
    const size_t before = place.space == Place::Space::output ? graph.inputs.size() : 0;
    result.base = static_cast<int>(Operand::kFirstInput + before + place.root);
  }
  return result;
}

const std::byte* Site::packed(uint64_t key, int64_t bytes,
                              const std::function<void(std::byte*)>& fill) const {
  const auto weight = cache.get<Packed>(mix(key, bytes), [&] {
    auto made = std::make_shared<Packed>();
    const std::shared_ptr<std::byte> memory = slab != nullptr ? slab->take(bytes) : allocate(bytes);
    if (slab != nullptr) fill(memory.get());
    made->bytes = bytes;
    made->memory = memory;
    return made;
  });
  held.push_back(weight);
  return weight->data<std::byte>();
}

int64_t Site::split(double seconds, int64_t most) const {
  if (stage.rows > 0) return 1;
  const double even =
      threads == 1 ? 1 : std::clamp(seconds / threads / kAmpleTaskSeconds, 1.0, 4.0);
  const double each = std::max(even, std::min(seconds / threads / kMostTaskSeconds, 1e4));
  const double tasks = std::min(seconds / kLeastTaskSeconds, threads * std::floor(each));
  return std::clamp<int64_t>(static_cast<int64_t>(tasks), 1, std::max<int64_t>(most, 1));
}

}  // namespace rabbet::cpu
