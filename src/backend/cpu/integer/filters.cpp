#include "backend/cpu/integer/filters.h"

#include <algorithm>

#include "ir/evaluate.h"

namespace rabbet::cpu {
namespace {

using Form = Arrangement::Form;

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

// Where a run does not fill its last group, the weight is the zero point, which counts as 0.
template <int64_t kGroup, class T>
void pack_weights(T* to, int32_t* sums, const Arrangement& a, const Constant& filters,
                  const Dims& zeros) {
  const Constant::Strided source = filters.view();
  const Dims offsets = depth_offsets(filters.type().shape, source.strides);
  const int flip = filters.type().dtype == DType::u8 ? 0x80 : 0;
  const int64_t panel = byte_routines().panel, run = a.run;
  for (int64_t column = 0; column < a.parts * a.each; ++column) {
    const auto* filter = reinterpret_cast<const uint8_t*>(source.data) + column * source.strides[0];
    const int64_t zero = zeros[zeros.size() == 1 ? 0 : column];
    const int64_t taken = sizeof(T) == 2 ? zero : 0;
    const int64_t entry = a.entry(column), lane = entry % a.padded % panel;
    const int64_t width = std::min(panel, a.padded - (entry % a.padded - lane));
    T* group = to + ((entry - lane) * a.groups_deep() + lane) * kGroup;
    int64_t sum = 0;
    for (size_t start = 0; start < offsets.size(); start += run) {
      const int64_t* offset = &offsets[start];
      for (int64_t k = 0; k < run; k += kGroup, group += width * kGroup) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kGroup; ++i) {
          const int64_t weight =
              k + i < run ? static_cast<int8_t>(filter[offset[k + i]] ^ flip) : zero;
          group[i] = static_cast<T>(weight - taken);
          sum += weight;
        }
      }
    }
    if (sums != nullptr) sums[entry] = static_cast<int32_t>(sum);
  }
  filters.release();
}

}  // namespace

Arrangement::Arrangement(const Convolution& geometry, Form form)
    : form(form),
      parts(form == Form::depthwise ? 1 : geometry.groups),
      each(geometry.columns() / parts),
      padded(round_up(each, byte_routines().panel / (form == Form::depthwise ? 1 : 2))),
      depth(geometry.depth()),
      run(form == Form::depthwise ? depth : geometry.input.back() / parts) {
  const Window& window = geometry.window;
  if (geometry.groups == 1 && !window.size.empty() && window.dilations.back() == 1) {
    run *= window.size.back();
  }
}

int64_t Arrangement::entry(int64_t column) const {
  const int64_t panel = byte_routines().panel, own = column % each;
  return column / each * padded + (own < padded / panel * panel ? lane_of(own, panel) : own);
}

uint64_t Arrangement::key() const {
  return mix('q', Dims{static_cast<int64_t>(form), parts, each, depth, run});
}

bool is_centred(const Constant& zeros) {
  const Dims values = signed_zeros(zeros);
  return std::all_of(values.begin(), values.end(), [](int64_t zero) { return zero == 0; });
}

bool is_small(const Site& site, const Constant& filters) {
  struct Answer : Weight {
    bool small = true;
  };
  const auto answer = site.cache.get<Answer>(mix(filters.key(), 's'), [&] {
    auto made = std::make_shared<Answer>();
    const Constant::Strided source = filters.view();
    // All that lies between the first element and the last, in the order of memory.
    const std::byte *first = source.data, *last = first;
    for (size_t axis = 0; axis < source.strides.size(); ++axis) {
      const int64_t reach = (filters.type().shape[axis] - 1) * source.strides[axis];
      (reach < 0 ? first : last) += reach;
    }
    const int shift = filters.type().dtype == DType::u8 ? -64 : 64;
    made->small = std::all_of(first, last + 1, [&](std::byte weight) {
      return static_cast<uint8_t>(static_cast<int>(weight) + shift) <= 128;
    });
    return made;
  });
  site.held.push_back(answer);
  return answer->small;
}

ByteFilters pack_byte_filters(const Site& site, const Arrangement& a, const Constant& filters,
                              const Constant& zeros) {
  const bool has_zeros = a.form == Form::pairs && !is_centred(zeros);
  const int64_t head =
      has_zeros || a.form == Form::quads ? round_up(a.parts * a.padded * 4, kAlignment) : 0;
  const int64_t bytes =
      head + a.filter_bytes() + (a.form == Form::quads && has_amx() ? kAmxOverrun : 0);
  const uint64_t key = mix(mix(a.key(), filters.key()), zeros.key());
  const std::byte* packed = site.packed(key, bytes, [&](std::byte* memory) {
    std::fill_n(memory, bytes, std::byte{0});
    const Dims values = signed_zeros(zeros);
    auto* weights = reinterpret_cast<int8_t*>(memory + head);
    if (a.form == Form::depthwise) {
      pack_weights<2>(reinterpret_cast<int16_t*>(memory), nullptr, a, filters, values);
    } else if (a.form == Form::quads) {
      pack_weights<4>(weights, reinterpret_cast<int32_t*>(memory), a, filters, values);
    } else {
      pack_weights<2>(weights, nullptr, a, filters, values);
    }
    for (int64_t column = 0; has_zeros && column < a.parts * a.each; ++column) {
      std::fill_n(reinterpret_cast<int16_t*>(memory) + 2 * a.entry(column), 2,
                  static_cast<int16_t>(values[values.size() == 1 ? 0 : column]));
    }
  });
  return {packed + head, has_zeros ? reinterpret_cast<const int16_t*>(packed) : nullptr,
          a.form == Form::quads ? reinterpret_cast<const int32_t*>(packed) : nullptr};
}

}  // namespace rabbet::cpu
