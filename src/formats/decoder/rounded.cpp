#include "formats/decoder/rounded.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/watch.h"
#include "ir/slices.h"

namespace rabbet::decoder {
namespace {

// About so many weights are widened at a time.
constexpr int64_t kWidenedWeights = 1 << 16;
constexpr int64_t kBlockWeights = 32, kScaleBytes = 2;

// The value of each code of float16 or of bfloat16.
std::vector<float> decoding_table(DType dtype) {
  std::vector<float> table(size_t{UINT16_MAX} + 1);
  for (size_t code = 0; code < table.size(); ++code)
    table[code] = static_cast<float>(load(dtype, &code).real);
  return table;
}

// To the nearest code, as ggml does it. False if a weight or the scale is not finite.
bool round_block(const float* weights, bool is_narrow, uint8_t* block) {
  float extreme = 0, sum = 0;
  for (const float weight : std::span(weights, kBlockWeights)) {
    extreme = std::abs(weight) > std::abs(extreme) ? weight : extreme;
    sum += weight;
  }
  const float scale = is_narrow ? extreme / -8 : std::abs(extreme) / 127;
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  const Scalar stored = scalar(scale, DType::f16);
  if (!std::isfinite(sum) || !std::isfinite(stored.real)) return false;
  store(DType::f16, block, stored);
  uint8_t* codes = block + kScaleBytes;
  const auto nibble = [&](int64_t i) {
    return std::min(static_cast<int>(weights[i] * inverse + 8.5F), 15);
  };
  for (int64_t i = 0; is_narrow && i < kBlockWeights / 2; ++i)
    codes[i] = nibble(i) | nibble(i + kBlockWeights / 2) << 4;
  for (int64_t i = 0; !is_narrow && i < kBlockWeights; ++i)
    codes[i] = static_cast<uint8_t>(std::lround(weights[i] * inverse));
  return true;
}

// The blocks lie in a file in memory, which lets go of them once a backend has packed them.
void round_matrix(Module& matrix, bool is_narrow, std::vector<std::shared_ptr<const File>>& files) {
  StoredTensor& tensor = matrix.weight;
  const int64_t rows = tensor.shape[0], depth = tensor.shape[1];
  if (tensor.format != nullptr || depth % kBlockWeights != 0) return;
  const BlockFormat* format = find_block_format(is_narrow ? "Q4_0" : "Q8_0");
  const Type type{DType::u8, {rows, depth / kBlockWeights * format->bytes}};
  const std::shared_ptr<std::byte> memory = allocate_sparse(type.bytes());
  auto* block = reinterpret_cast<uint8_t*>(memory.get());
  const Slicer slicer(tensor.data, Dims{0});
  const int64_t step = ceil_div(kWidenedWeights, depth);
  std::vector<float> floats(step * depth);
  for (int64_t first = 0; first < rows; first += step) {
    check_watch();
    const Tensor slab = slicer.slice(first, std::min(step, rows - first)).load();
    widen(slab, floats.data());
    for (int64_t i = 0; i < slab.size(); i += kBlockWeights, block += format->bytes) {
      if (!round_block(&floats[i], is_narrow, block))
        fail("'{}' cannot be quantized: a weight is too large or not finite", matrix.name);
    }
  }
  files.push_back(std::make_shared<File>(memory, type.bytes()));
  tensor = {tensor.shape, Constant::stored(type, files.back(), memory.get()), format};
}

}  // namespace

void widen(const Tensor& stored, float* to) {
  static const std::vector<float> kHalves = decoding_table(DType::f16);
  static const std::vector<float> kBrains = decoding_table(DType::bf16);
  if (stored.dtype() == DType::f32) {
    std::memcpy(to, stored.data(), stored.bytes());
  } else if (stored.dtype() == DType::f64) {
    for (const double weight : stored.as<double>()) *to++ = static_cast<float>(weight);
  } else {
    const float* table = (stored.dtype() == DType::f16 ? kHalves : kBrains).data();
    for (const uint16_t code : stored.as<uint16_t>()) *to++ = table[code];
  }
}

void round_matrices(Decoder& model, std::string_view weights) {
  auto& files = model.stored.files;
  Weights& all = model.weights;
  round_matrix(all.embedding, false, files);
  if (all.is_tied) all.head.weight = all.embedding.weight;
  round_matrix(all.head, false, files);
  for (LayerWeights& layer : all.layers) {
    for (const std::span<Module> matrices : {std::span(layer.qkv),
                                             {&layer.attention_output, 1},
                                             std::span(layer.gate_up),
                                             {&layer.down, 1}}) {
      for (Module& matrix : matrices) round_matrix(matrix, weights == "int4", files);
    }
  }
}

}  // namespace rabbet::decoder
