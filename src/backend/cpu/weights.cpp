#include "backend/cpu/weights.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/corrections.h"
#include "backend/cpu/kernel.h"
#include "base/file.h"
#include "base/watch.h"
#include "ir/slices.h"

namespace rabbet::cpu {
namespace {

// A slice is packed while it is still in the second cache.
constexpr int64_t kSliceBytes = 256 << 10;
// Slices keep to whole vectors, or where a limit leaves no room for those, to whole groups of
// bytes.
constexpr int64_t kGranule = 16, kGroupBytes = 4;
// A copy drops only whole pages.
constexpr int64_t kLeastHandedOver = 16 << 10;
// Each thread has a slice at hand, for which a limit leaves little room.
constexpr int kThreadsUnderLimit = 2;

using NewWeight = std::shared_ptr<PackedWeight>;

std::byte* writable(const NewWeight& weight) {
  return static_cast<std::byte*>(const_cast<void*>(weight->memory.get()));
}

// `fill` gives the weight its memory, unless the kernel is only measured.
const std::byte* held_weight(const Site& site, WeightKey key, int64_t bytes,
                             const std::function<void(const NewWeight&)>& fill) {
  key.bytes = bytes;
  const uint64_t hash = key.hash();
  for (const HeldWeight& held : site.held) {
    if (held.hash == hash) return held.data;
  }
  auto weight = site.cache.get<PackedWeight>(key, bytes, [&](const NewWeight& made) {
    if (site.heap != nullptr) return fill(made);
    made->memory = allocate(bytes);
  });
  const auto* data = weight->data<std::byte>();
  site.held.push_back({std::move(weight), hash, data});
  return data;
}

// A constant that gives a slice's elements back from their packed form.
Constant unpacked(const Constant& slice, const Region& region, const NewWeight& weight,
                  const std::shared_ptr<const WeightPacker>& packer) {
  const auto unpack = [region, weight, packer, dtype = slice.type().dtype] {
    const Tensor elements(dtype, region.shape);
    packer->unpack(weight->data<std::byte>(), region, elements);
    return elements;
  };
  if (!packer->rounds) return Constant::decoded(slice.type(), unpack);
  return Constant::decoded(slice.type(),
                           [unpack, corrections = Corrections(unpack(), slice.load())] {
                             const Tensor elements = unpack();
                             corrections.apply(elements);
                             return elements;
                           });
}

void pack_slices(const Site& site, const Constant& source, const WeightPacker& packer,
                 const NewWeight& weight) {
  const bool hands_over =
      packer.unpack && source.type().bytes() >= kLeastHandedOver && comes_from_copy(source);
  const auto kept = hands_over ? std::make_shared<const WeightPacker>(
                                     WeightPacker{.unpack = packer.unpack, .rounds = packer.rounds})
                               : nullptr;
  const auto pack = [&](const Constant& slice, const Region& region) {
    packer.pack(writable(weight), region, slice.view());
    if (hands_over && comes_from_copy(slice))
      hand_over(slice, unpacked(slice, region, weight, kept));
  };
  for_each_slice(site, source, packer.axes, pack, packer.granule);
  if (packer.finish) packer.finish(writable(weight));
}

WeightPacker dense_packer(const Type& type) {
  const size_t size = size_of(type.dtype);
  const Dims strides = dense_strides(type.shape);
  const auto start = [=](const Region& region) {
    return std::inner_product(strides.begin(), strides.end(), region.starts.begin(), int64_t{0}) *
           size;
  };
  return {iota(std::ssize(type.shape)),
          [=](std::byte* to, const Region& region, const Constant::Strided& from) {
            copy_strided(to + start(region), strides, from.data, from.strides, region.shape, size);
          },
          [=](const std::byte* from, const Region& region, const Tensor& to) {
            copy_strided(to.data(), dense_strides(region.shape), from + start(region), strides,
                         region.shape, size);
          }};
}

Operand dense_operand(const Type& type, const std::byte* data) {
  return {type, {}, Operand::kConstant, reinterpret_cast<intptr_t>(data)};
}

}  // namespace

void for_each_slice(const Site& site, const Constant& constant, const Dims& axes,
                    const std::function<void(const Constant&, const Region&)>& visit,
                    int64_t least_granule) {
  const Type& type = constant.type();
  const Region whole{Dims(type.shape.size()), type.shape};
  if (type.bytes() <= kSliceBytes) return visit(constant, whole);
  const Slicer slicer(constant, axes);
  const int64_t axis = slicer.axis(), extent = type.shape[axis];
  const bool limited = Budget::current() != nullptr;
  const int64_t ideal = kSliceBytes / (type.bytes() / extent);
  const int64_t granule = limited && ideal < kGranule
                              ? std::max(least_granule, ceil_div(kGroupBytes, size_of(type.dtype)))
                              : kGranule;
  const int64_t step = std::max<int64_t>(ideal / granule, 1) * granule;
  const int threads = limited ? kThreadsUnderLimit : site.threads;
  ThreadPool::Lease(site.pool).run(ceil_div(extent, step), threads, [&](ThreadPool::Turn turn) {
    check_watch();
    Region region = whole;
    region.starts[axis] = turn.task * step;
    region.shape[axis] = std::min(step, extent - turn.task * step);
    visit(slicer.slice(region.starts[axis], region.shape[axis]), region);
  });
}

const std::byte* Site::packed(const WeightKey& key, int64_t bytes,
                              const std::function<void(std::byte*)>& fill) const {
  const auto write = [&](const NewWeight& weight) {
    weight->memory = heap->take(bytes);
    fill(writable(weight));
  };
  return held_weight(*this, key, bytes, std::cref(write));
}

const std::byte* Site::packed(const WeightKey& key, int64_t bytes, const Constant& source,
                              const std::function<WeightPacker()>& packer) const {
  const auto same = [&] { return source; };
  return packed(key, bytes, same, packer);
}

const std::byte* Site::packed(const WeightKey& key, int64_t bytes,
                              const std::function<Constant()>& source,
                              const std::function<WeightPacker()>& packer) const {
  const auto fill = [&](const NewWeight& weight) {
    const Constant constant = source();
    // Its pages should come no sooner than the copy's go.
    const bool gradual = heap->is_large_part(bytes) && comes_from_copy(constant);
    weight->memory = gradual ? allocate_sparse(bytes) : heap->take(bytes);
    pack_slices(*this, constant, packer(), weight);
  };
  return held_weight(*this, key, bytes, std::cref(fill));
}

Operand Site::operand(const Constant& constant) const {
  const Type& type = constant.type();
  const auto fill = [&](const NewWeight& weight) {
    if (constant.op() != nullptr || constant.find()) {
      weight->memory = allocate(type.bytes());
      return pack_slices(*this, constant, dense_packer(type), weight);
    }
    const Budget::Scope counted_as_the_weight(nullptr);
    const auto tensor = std::make_shared<Tensor>(constant.load());
    weight->memory = {tensor, tensor->data()};
  };
  const WeightKey key{WeightKey::Form::dense, {constant.key()}};
  return dense_operand(type, held_weight(*this, key, type.bytes(), std::cref(fill)));
}

LookupTable Site::table(const Constant& constant, int64_t axis, bool glances) const {
  const Type& type = constant.type();
  const std::optional<Constant::Stored> stored = constant.find();
  if (!stored || type.bytes() <= kSliceBytes || !is_dense(type.shape, stored->strides) ||
      Around(type.shape, axis).outer > 1)
    return {operand(constant)};
  const bool on_disk = !stored->file->is_copy();
  const auto fill = [&](const NewWeight& weight) {
    const Budget::Scope counted_as_the_weight(nullptr);
    weight->memory = on_disk ? std::shared_ptr<const void>(stored->file, stored->data)
                             : stored->file->read(stored->range);
  };
  const WeightKey key{WeightKey::Form::table, {constant.key()}};
  const int64_t bytes = on_disk && glances ? File::kMostGlanced : type.bytes();
  return {dense_operand(type, held_weight(*this, key, bytes, fill)),
          on_disk ? stored->file.get() : nullptr};
}

}  // namespace rabbet::cpu
