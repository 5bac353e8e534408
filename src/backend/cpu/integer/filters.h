// The constants of an integer product, laid out as byte_products.h wants them.
#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/simd/byte_products.h"

namespace rabbet::cpu {

// Which weights one lane multiplies at once.
enum class ByteForm : uint8_t { pairs, quads, octets, depthwise };

// How a product's columns and depth are arranged. It does not depend on the input's extents.
struct Arrangement {
  Arrangement(const Convolution& geometry, ByteForm form);

  int64_t group_size() const {
    return form == ByteForm::octets ? 8 : form == ByteForm::quads ? 4 : 2;
  }
  // Whether the input stays bytes, whose zero point is taken off through the filters' sums.
  bool takes_bytes() const { return form == ByteForm::quads || form == ByteForm::octets; }
  // The groups of one run, and of the whole depth.
  int64_t run_groups() const { return ceil_div(run, group_size()); }
  int64_t groups_deep() const { return depth / run * run_groups(); }
  int64_t filter_bytes() const {
    return parts * padded * groups_deep() * group_size() * (form == ByteForm::depthwise ? 2 : 1);
  }
  // Where a column's entry lies in the arrays of a Requantize.
  int64_t entry(int64_t column) const;
  // For a WeightKey, with one more number that the weight depends on.
  WeightKey::Numbers layout(int64_t more = 0) const {
    return {static_cast<int64_t>(form), parts, each, depth, run, more};
  }

  ByteForm form;
  const ByteRoutines* routines;  // For a depthwise window, those whose panel its channels fill.
  int64_t parts, each, padded;   // The convolution's groups, and each one's columns.
  int64_t depth, run;            // Runs of the depth lie side by side when staged.
};

struct ByteFilters {
  const std::byte* weights;
  const int16_t* zeros = nullptr;  // For pairs, unless all are 0.
  const int32_t* sums = nullptr;   // For quads and octets.
};

// Whether bytes with these zero points are int8 with none, once unsigned ones lose 128.
bool is_centred(const Constant& zeros);
// Whether each pair of neighbours in a run sums to at most 128 either way, once unsigned ones lose
// 128. Their products with two bytes then cannot saturate 16 bits.
bool is_small(const Site& site, const Constant& filters, int64_t run);
ByteFilters pack_byte_filters(const Site& site, const Arrangement& arrangement,
                              const Constant& filters, const Constant& zeros);

// One four-byte element, or one a column, by entry. An absent constant gives `otherwise`.
template <class T>
const T* pack_entries(const Site& site, const Arrangement& arrangement, const Constant& constant,
                      T otherwise) {
  const int64_t entries = arrangement.parts * arrangement.padded;
  const WeightKey key{WeightKey::Form::byte_entries,
                      {key_if_any(constant)},
                      arrangement.layout(constant ? 0 : static_cast<int64_t>(otherwise))};
  return reinterpret_cast<const T*>(site.packed(key, entries * 4, [&](std::byte* memory) {
    auto* to = reinterpret_cast<T*>(memory);
    std::fill_n(to, entries, otherwise);
    if (!constant) return;
    const Tensor values = constant.load();
    for (int64_t i = 0; i < arrangement.parts * arrangement.each; ++i) {
      to[arrangement.entry(i)] = values.as<T>()[values.size() == 1 ? 0 : i];
    }
  }));
}

}  // namespace rabbet::cpu
