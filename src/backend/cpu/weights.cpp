// How a kernel comes by its constants.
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

using Destination = std::shared_ptr<Packed>;

std::byte* writable(const Destination& weight) {
  return static_cast<std::byte*>(const_cast<void*>(weight->memory.get()));
}

// `fill` gives the weight its memory, unless the kernel is only measured.
const std::byte* held_weight(const Site& site, uint64_t key, int64_t bytes,
                             const std::function<void(const Destination&)>& fill) {
  const auto weight = site.cache.get<Packed>(mix(key, bytes), bytes, [&](const Destination& made) {
    if (site.slab != nullptr) return fill(made);
    made->memory = allocate(bytes);
  });
  site.held.push_back(weight);
  return weight->data<std::byte>();
}

// A constant that gives a slice's elements back from their packed form.
Constant unpacked(const Constant& slice, const Box& box, const Destination& weight,
                  const std::shared_ptr<const Packer>& packer) {
  const auto unpack = [box, weight, packer, dtype = slice.type().dtype] {
    const Tensor elements(dtype, box.shape);
    packer->unpack(weight->data<std::byte>(), box, elements);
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

void pack_slices(const Site& site, const Constant& source, const Packer& packer,
                 const Destination& weight) {
  const bool hands_over = source.type().bytes() >= kLeastHandedOver && comes_from_copy(source);
  const auto kept = hands_over ? std::make_shared<const Packer>(packer) : nullptr;
  for_each_slice(site, source, packer.axes, [&](const Constant& slice, const Box& box) {
    packer.pack(writable(weight), box, slice.view());
    if (hands_over && comes_from_copy(slice)) hand_over(slice, unpacked(slice, box, weight, kept));
  });
}

Packer dense_packer(const Type& type) {
  const size_t size = size_of(type.dtype);
  const Dims strides = dense_strides(type.shape);
  const auto start = [=](const Box& box) {
    return std::inner_product(strides.begin(), strides.end(), box.starts.begin(), int64_t{0}) *
           size;
  };
  return {iota(std::ssize(type.shape)),
          [=](std::byte* to, const Box& box, const Constant::Strided& from) {
            copy_strided(to + start(box), strides, from.data, from.strides, box.shape, size);
          },
          [=](const std::byte* from, const Box& box, const Tensor& to) {
            copy_strided(to.data(), dense_strides(box.shape), from + start(box), strides, box.shape,
                         size);
          }};
}

Operand dense_operand(const Type& type, const std::byte* data) {
  return {type.dtype, type.shape, broadcast_strides(type.shape), Operand::kConstant,
          reinterpret_cast<intptr_t>(data)};
}

}  // namespace

void for_each_slice(const Site& site, const Constant& constant, const Dims& axes,
                    const std::function<void(const Constant&, const Box&)>& visit) {
  const Type& type = constant.type();
  const Box whole{Dims(type.shape.size()), type.shape};
  if (type.bytes() <= kSliceBytes) return visit(constant, whole);
  const Slicer slicer(constant, axes);
  const int64_t axis = slicer.axis(), extent = type.shape[axis];
  const bool limited = Budget::current() != nullptr;
  const int64_t ideal = kSliceBytes / (type.bytes() / extent);
  const int64_t granule =
      limited && ideal < kGranule ? ceil_div(kGroupBytes, size_of(type.dtype)) : kGranule;
  const int64_t step = std::max<int64_t>(ideal / granule, 1) * granule;
  const int threads = limited ? kThreadsUnderLimit : site.threads;
  ThreadPool::Lease(site.pool).run(ceil_div(extent, step), threads, [&](int64_t task, int) {
    check_watch();
    Box box = whole;
    box.starts[axis] = task * step;
    box.shape[axis] = std::min(step, extent - task * step);
    visit(slicer.slice(box.starts[axis], box.shape[axis]), box);
  });
}

const std::byte* Site::packed(uint64_t key, int64_t bytes,
                              const std::function<void(std::byte*)>& fill) const {
  return held_weight(*this, key, bytes, [&](const Destination& weight) {
    weight->memory = slab->take(bytes);
    fill(writable(weight));
  });
}

const std::byte* Site::packed(uint64_t key, int64_t bytes, const Constant& source,
                              const std::function<Packer()>& packer) const {
  return held_weight(*this, key, bytes, [&](const Destination& weight) {
    // Its pages should come no sooner than the copy's go.
    const bool gradual = slab->is_large_part(bytes) && comes_from_copy(source);
    weight->memory = gradual ? allocate_sparse(bytes) : slab->take(bytes);
    pack_slices(*this, source, packer(), weight);
  });
}

Operand Site::operand(const Constant& constant) const {
  const Type& type = constant.type();
  const auto fill = [&](const Destination& weight) {
    if (constant.op() != nullptr || constant.find()) {
      weight->memory = allocate(type.bytes());
      return pack_slices(*this, constant, dense_packer(type), weight);
    }
    const Budget::Scope counted_as_the_weight(nullptr);
    const auto tensor = std::make_shared<Tensor>(constant.load());
    weight->memory = {tensor, tensor->data()};
  };
  return dense_operand(type, held_weight(*this, mix(constant.key(), 'o'), type.bytes(), fill));
}

Table Site::table(const Constant& constant, int64_t axis) const {
  const Type& type = constant.type();
  const std::optional<Constant::Stored> stored = constant.find();
  if (!stored || type.bytes() <= kSliceBytes || !is_dense(type.shape, stored->strides) ||
      Around(type.shape, axis).outer > 1)
    return {operand(constant)};
  const bool on_disk = !stored->file->is_copy();
  const auto fill = [&](const Destination& weight) {
    const Budget::Scope counted_as_the_weight(nullptr);
    weight->memory = on_disk ? std::shared_ptr<const void>(stored->file, stored->data)
                             : stored->file->read(stored->range);
  };
  return {dense_operand(type, held_weight(*this, mix(constant.key(), 't'), type.bytes(), fill)),
          on_disk ? stored->file.get() : nullptr};
}

}  // namespace rabbet::cpu
