#include "backend/cpu/integer/filters.h"

#include <algorithm>

#include "ir/evaluate.h"

namespace rabbet::cpu {
namespace {

// As int8, which an unsigned byte becomes by losing 128.
Dims signed_zeros(const Constant& zeros) {
  Dims values = to_integers(zeros.load());
  for (int64_t& value : values) value -= zeros.type().dtype == DType::u8 ? 128 : 0;
  return values;
}

// The offset of each element of a filter, in the order of the depth.
Dims depth_offsets(const Shape& shape, const Dims& strides) {
  Dims offsets{0};
  for (size_t axis = shape.size(); axis-- > 1;) {
    const size_t inner = offsets.size();
    for (int64_t i = 1; i < shape[axis]; ++i) {
      for (size_t j = 0; j < inner; ++j) offsets.push_back(offsets[j] + i * strides[axis]);
    }
  }
  return offsets;
}

// Where the weights of byte filters lie, after a head with their sums or their zero points.
template <int64_t kGroup, class T>
struct Groups {
  // Visits (a group of a column, its first position in the region's depth, how many of its weights
  // there are). Along the depth only a matrix is cut, which has one run.
  template <class Visit>
  void for_groups(T* weights, int64_t column, const Region& region, const Visit& visit) const {
    const int64_t panel = a.routines->panel, depth = count(region.shape, 1, region.shape.size());
    const int64_t entry = a.entry(column), lane = entry % a.padded % panel;
    const int64_t width = std::min(panel, a.padded - (entry % a.padded - lane));
    const int64_t run = std::min(a.run, depth);
    T* group =
        weights + ((entry - lane) * a.groups_deep() + lane) * kGroup + region.starts[1] * width;
    for (int64_t start = 0; start < depth; start += run) {
      for (int64_t k = 0; k < run; k += kGroup, group += width * kGroup)
        visit(group, start + k, run - k);
    }
  }

  // Where a run does not fill its last group, the weight is the zero point, which counts as 0.
  void pack(std::byte* to, const Region& region, const Constant::Strided& from) const {
    const Dims offsets = depth_offsets(region.shape, from.strides);
    for (int64_t i = 0; i < region.shape[0]; ++i) {
      const auto* filter = reinterpret_cast<const uint8_t*>(from.data) + i * from.strides[0];
      const int64_t column = region.starts[0] + i, zero = zero_of(column), less = taken(column);
      int64_t sum = 0;
      for_groups(reinterpret_cast<T*>(to + head), column, region,
                 [&, offset = offsets.data(), flip = flip](T* group, int64_t k, int64_t left) {
#pragma GCC unroll 4
                   for (int64_t j = 0; j < kGroup; ++j) {
                     const int64_t weight =
                         j < left ? static_cast<int8_t>(filter[offset[k + j]] ^ flip) : zero;
                     group[j] = static_cast<T>(weight - less);
                     sum += weight;
                   }
                 });
      if (a.takes_bytes()) {
        std::atomic_ref(reinterpret_cast<int32_t*>(to)[a.entry(column)]) +=
            static_cast<int32_t>(sum);
      } else if (head > 0 && region.starts[1] == 0) {
        std::fill_n(reinterpret_cast<int16_t*>(to) + 2 * a.entry(column), 2,
                    static_cast<int16_t>(zero));
      }
    }
  }

  void unpack(const std::byte* from, const Region& region, uint8_t* to) const {
    auto* weights = reinterpret_cast<T*>(const_cast<std::byte*>(from) + head);
    const int64_t depth = count(region.shape, 1, region.shape.size());
    for (int64_t column = region.starts[0]; column < region.starts[0] + region.shape[0];
         ++column, to += depth) {
      for_groups(weights, column, region, [&](const T* group, int64_t k, int64_t left) {
        for (int64_t j = 0; j < std::min(kGroup, left); ++j)
          to[k + j] = static_cast<uint8_t>((group[j] + taken(column)) ^ flip);
      });
    }
  }

  int64_t zero_of(int64_t column) const { return zeros[zeros.size() == 1 ? 0 : column]; }
  // Sixteen bits have room to take the zero point off.
  int64_t taken(int64_t column) const { return sizeof(T) == 2 ? zero_of(column) : 0; }

  Arrangement a;
  int64_t head;
  int flip;
  Dims zeros;
};

Dims axes_to_cut(const Constant& filters) {
  return filters.type().shape.size() == 2 ? Dims{0, 1} : Dims{0};
}

template <int64_t kGroup, class T>
WeightPacker byte_packer(const Arrangement& a, int64_t head, const Constant& filters,
                         const Constant& zeros) {
  const Groups<kGroup, T> groups{a, head, filters.type().dtype == DType::u8 ? 0x80 : 0,
                                 signed_zeros(zeros)};
  return {axes_to_cut(filters), std::bind_front(&Groups<kGroup, T>::pack, groups),
          [groups](const std::byte* from, const Region& region, const Tensor& to) {
            groups.unpack(from, region, to.as<uint8_t>().data());
          }};
}

}  // namespace

Arrangement::Arrangement(const Convolution& geometry, ByteForm form)
    : form(form),
      routines(form == ByteForm::depthwise && 2 * geometry.columns() <= byte_routines().panel
                   ? &byte_routines(isa_filled_by(round_up(geometry.columns(), 8) / 2))
                   : &byte_routines()),
      parts(form == ByteForm::depthwise ? 1 : geometry.groups),
      each(geometry.columns() / parts),
      padded(round_up(each, routines->panel / (form == ByteForm::depthwise ? 1 : 2))),
      depth(geometry.depth()),
      run(form == ByteForm::depthwise ? depth : geometry.input.back() / parts) {
  const Window& window = geometry.window;
  if (geometry.groups == 1 && !window.size.empty() && window.dilations.back() == 1) {
    run *= window.size.back();
  }
}

int64_t Arrangement::entry(int64_t column) const {
  const int64_t panel = routines->panel, own = column % each;
  return column / each * padded + (own < padded / panel * panel ? lane_of(own, panel) : own);
}

bool is_centred(const Constant& zeros) {
  const Dims values = signed_zeros(zeros);
  return std::all_of(values.begin(), values.end(), [](int64_t zero) { return zero == 0; });
}

bool is_small(const Site& site, const Constant& filters, int64_t run) {
  struct ByteRange : Weight {
    std::atomic<bool> small = true;
  };
  const int flip = filters.type().dtype == DType::u8 ? 0x80 : 0;
  const WeightKey key{WeightKey::Form::byte_range, {filters.key(), static_cast<uint64_t>(run)}};
  const auto range = site.cache.get<ByteRange>(key, 0, [&](const auto& made) {
    for_each_slice(site, filters, axes_to_cut(filters),
                   [&](const Constant& slice, const Region& region) {
                     if (!made->small) return;
                     const Constant::Strided source = slice.view();
                     const Dims offsets = depth_offsets(region.shape, source.strides);
                     for (int64_t i = 0; i < region.shape[0] && made->small; ++i) {
                       const auto* filter =
                           reinterpret_cast<const uint8_t*>(source.data) + i * source.strides[0];
                       const auto weight = [&](int64_t k) {
                         return int{static_cast<int8_t>(filter[offsets[k]] ^ flip)};
                       };
                       const int64_t depth = std::ssize(offsets), each = std::min(run, depth);
                       bool fits = true;
                       for (int64_t start = 0; start < depth; start += each) {
                         for (int64_t k = start; k + 1 < start + each; k += 2)
                           fits &= std::abs(weight(k) + weight(k + 1)) <= 128;
                       }
                       if (!fits) made->small = false;
                     }
                   });
  });
  site.held.push_back({range});
  return range->small;
}

ByteFilters pack_byte_filters(const Site& site, const Arrangement& a, const Constant& filters,
                              const Constant& zeros) {
  const bool has_zeros = a.form == ByteForm::pairs && !is_centred(zeros);
  const int64_t head =
      has_zeros || a.takes_bytes() ? round_up(a.parts * a.padded * 4, kAlignment) : 0;
  const int64_t bytes =
      head + a.filter_bytes() + (a.form == ByteForm::quads && has_amx() ? kAmxOverrun : 0);
  const WeightKey key{WeightKey::Form::byte_filters, {filters.key(), zeros.key()}, a.layout()};
  const std::byte* packed = site.packed(key, bytes, filters, [&] {
    const auto packer = a.form == ByteForm::depthwise ? byte_packer<2, int16_t>
                        : a.form == ByteForm::octets  ? byte_packer<8, int8_t>
                        : a.form == ByteForm::quads   ? byte_packer<4, int8_t>
                                                      : byte_packer<2, int8_t>;
    return packer(a, head, filters, zeros);
  });
  return {packed + head, has_zeros ? reinterpret_cast<const int16_t*>(packed) : nullptr,
          a.takes_bytes() ? reinterpret_cast<const int32_t*>(packed) : nullptr};
}

}  // namespace rabbet::cpu
