#include "backend/gpu/span_packer.h"

#include <cstring>
#include <numeric>

#include "base/small_float.h"
#include "ir/value_ops.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kSpan = SpanLayout::kSpan, kHalfTile = SpanLayout::kTile / 2;

// The word of a plane that is lane 0's `word`th. The next lane's is min(bits, 4) further.
int64_t word_in_plane(int64_t word) { return word / 4 * 4 * SpanLayout::kLanes + word % 4; }

template <class T>
T read_bytes(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

int64_t read_split(const uint8_t* block, const SplitNumber& number, Bias bias = {}) {
  const auto part = [&](const BitRange& range) {
    return block[range.byte] >> range.shift & range.mask();
  };
  return ((part(number.low) | part(number.high) << number.low.width) ^ bias.flip) - bias.zero;
}

Tensor as_floats(const Constant& constant) {
  Builder builder;
  return cast(builder.constant(constant), DType::f32).constant().load();
}

// Two neighbouring weights of another type as halves.
template <SmallFloat kHalf>
uint32_t pair_of_halves(const std::byte* from, DType dtype) {
  const auto half = [&](size_t i) -> uint32_t {
    if (dtype == DType::f32) return encode_float<kHalf>(read_bytes<float>(from + 4 * i));
    const auto bits = read_bytes<uint16_t>(from + 2 * i);
    return encode_float<kHalf>(dtype == DType::f16 ? decode_float<kFloat16>(bits)
                                                   : std::bit_cast<float>(uint32_t{bits} << 16));
  };
  return half(0) | half(1) << 16;
}

}  // namespace

SpanPacker::SpanPacker(const Graph& graph, const Node& projection, const SpanLayout& layout)
    : layout_(layout), record_words_(layout.record_bytes() / 4) {
  const BlockFormat* const format = layout.format;
  const int64_t factors = format != nullptr && !format->scale ? layout.kinds : 0;
  for (int64_t i = 1; i <= 1 + factors; ++i) {
    constants_.push_back(graph.constant(projection.inputs[i]));
  }
  for (size_t plane = 0; format != nullptr && plane < (layout.high_bits > 0 ? 2U : 1U); ++plane) {
    const BitField& field = plane == 0 ? format->low : format->high;
    const int64_t in_word = SpanLayout::kPairs / field.width;
    for (int64_t term = 0; term < std::lcm(format->values, kSpan); ++term) {
      const BitRange from = field.at(term % format->values);
      const int64_t pair = term % kSpan / 8 * 2, lane = term % 8 / 2;
      const int64_t word = term / kSpan * record_words_ +
                           (plane == 0 ? 0 : SpanLayout::kLanes * layout.low_bits) +
                           word_in_plane(pair / in_word) + lane * std::min<int64_t>(field.width, 4);
      moves_[plane].push_back(
          {static_cast<int32_t>(term / format->values * format->bytes + from.byte),
           static_cast<int32_t>(from.shift), static_cast<int32_t>(word),
           static_cast<int32_t>(pair % in_word * field.width + term % 2 * 16)});
    }
  }
}

void SpanPacker::pack(int64_t first, int64_t tiles, std::byte* records) {
  std::call_once(sliced_, [&] {
    std::vector<Slicer> all;
    all.reserve(constants_.size());
    for (const Constant& constant : constants_) all.emplace_back(constant, Dims{0});
    operands_ = std::move(all);
  });
  std::memset(records, 0, tiles * layout_.spans() * layout_.record_bytes());
  const int64_t halves = layout_.gated ? 2 : 1;
  const int64_t lines = SpanLayout::kTile / halves, columns = layout_.columns / halves;
  const int64_t rows = std::min(tiles * lines, columns - first * lines);
  for (int64_t half = 0; half < halves; ++half) {
    const auto slice = [&](size_t i) {
      return operands_[i].slice(half * columns + first * lines, rows);
    };
    const Tensor weights = slice(0).load();
    const Tensor scales = operands_.size() > 1 ? as_floats(slice(1)) : Tensor();
    const Tensor zeros = operands_.size() > 2 ? as_floats(slice(2)) : Tensor();
    for (int64_t row = 0; row < rows; ++row) {
      const Line line{
          reinterpret_cast<uint32_t*>(records) + row / lines * layout_.spans() * record_words_,
          half * lines + row % lines};
      const auto* const bytes =
          static_cast<const std::byte*>(weights.data()) + row * (weights.bytes() / rows);
      if (layout_.format == nullptr) {
        pack_floats(line, bytes, weights.dtype());
        continue;
      }
      pack_codes(line, reinterpret_cast<const uint8_t*>(bytes));
      if (!scales) pack_own_factors(line, reinterpret_cast<const uint8_t*>(bytes));
      for (int64_t term = 0; scales && term < layout_.depth; term += layout_.run) {
        const int64_t at = row * scales.shape()[1] + term / layout_.group;
        const double scale = scales.as<float>()[at];
        put_factor(line, 0, term, scale);
        if (zeros) put_factor(line, 1, term, -scale * zeros.as<float>()[at]);
      }
    }
  }
}

void SpanPacker::pack_floats(const Line& line, const std::byte* row, DType dtype) const {
  const auto size = static_cast<int64_t>(size_of(dtype));
  std::array<std::byte, kSpan * sizeof(float)> last{};
  for (int64_t span = 0; span < layout_.spans(); ++span) {
    const std::byte* from = row + span * kSpan * size;
    if (const int64_t rest = layout_.depth - span * kSpan; rest < kSpan) {
      from = static_cast<const std::byte*>(std::memcpy(last.data(), from, rest * size));
    }
    uint32_t* const lanes = line.records + span * record_words_ + line.number % kHalfTile * 16;
    for (int64_t pair = line.number / kHalfTile; pair < SpanLayout::kPairs; pair += 2) {
      uint32_t* const to = lanes + word_in_plane(layout_.dtype == DType::f32 ? 2 * pair : pair);
      for (int64_t lane = 0; lane < 4; ++lane, from += 2 * size) {
        if (layout_.dtype == DType::f32) {
          std::memcpy(to + 4 * lane, from, 2 * sizeof(float));
        } else {
          to[4 * lane] = layout_.dtype == dtype        ? read_bytes<uint32_t>(from)
                         : layout_.dtype == DType::f16 ? pair_of_halves<kFloat16>(from, dtype)
                                                       : pair_of_halves<kBFloat16>(from, dtype);
        }
      }
    }
  }
}

void SpanPacker::pack_codes(const Line& line, const uint8_t* row) const {
  const BlockFormat& format = *layout_.format;
  const int64_t period = std::ssize(moves_[0]);
  for (size_t plane = 0; plane < moves_.size() && !moves_[plane].empty(); ++plane) {
    const int64_t bits = plane == 0 ? layout_.low_bits : layout_.high_bits;
    const uint32_t mask = (1 << bits) - 1,
                   flip = format.code_bias.flip >> (plane * layout_.low_bits) & mask;
    const int64_t further = line.number / kHalfTile * bits;
    uint32_t* to = line.records + line.number % kHalfTile * 4 * std::min<int64_t>(bits, 4);
    const uint8_t* from = row;
    for (int64_t first = 0; first < layout_.depth; first += period) {
      for (const Move& move :
           std::span(moves_[plane]).first(std::min(period, layout_.depth - first))) {
        to[move.word] |= ((from[move.byte] >> move.shift & mask) ^ flip) << (move.place + further);
      }
      to += period / kSpan * record_words_;
      from += period / format.values * format.bytes;
    }
  }
}

void SpanPacker::pack_own_factors(const Line& line, const uint8_t* row) const {
  const BlockFormat& format = *layout_.format;
  const uint8_t* block = row;
  for (int64_t first = 0; first < layout_.depth; first += format.values, block += format.bytes) {
    const auto half_at = [&](int64_t byte) {
      return decode_float<kFloat16>(read_bytes<uint16_t>(block + byte));
    };
    const double scale = half_at(format.scale.value_or(0));
    const double offset =
        half_at(format.offset.value_or(0)) * static_cast<double>(format.offset_sign);
    const int64_t end = std::min(first + format.values, layout_.depth);
    for (int64_t group = 0, term = first; term < end; ++group, term += format.group) {
      const auto times = [&](SplitNumber (*number)(int64_t), Bias bias) {
        return number != nullptr ? static_cast<double>(read_split(block, number(group), bias)) : 1;
      };
      const double own = scale * times(format.multiplier, format.multiplier_bias);
      const auto moved = static_cast<double>(layout_.zero - format.code_bias.zero);
      put_factor(line, 0, term, own);
      if (format.offset)
        put_factor(line, 1, term, offset * times(format.minimum, {}) + own * moved);
    }
  }
}

void SpanPacker::put_factor(const Line& line, int64_t kind, int64_t term, double value) const {
  uint32_t* const words = line.records + term / kSpan * record_words_ + layout_.code_words() +
                          line.number % kHalfTile * layout_.factor_words();
  const int64_t both = (kind * kSpan + term % kSpan) >> std::countr_zero<uint64_t>(layout_.run);
  const int64_t lower = line.number / kHalfTile;
  if (layout_.factor_dtype == DType::f32) {
    words[2 * both + lower] = std::bit_cast<uint32_t>(static_cast<float>(value));
  } else {
    words[both] |= uint32_t{encode_float<kFloat16>(value)} << (16 * lower);
  }
}

}  // namespace rabbet::gpu
