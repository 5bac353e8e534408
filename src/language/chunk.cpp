#include "language/chunk.h"

#include <algorithm>
#include <numeric>

#include "base/allowance.h"
#include "base/memory.h"
#include "base/scope_exit.h"
#include "base/shape.h"

namespace rabbet {
namespace {

// Positions among the signature's inputs, among its outputs, and among a cache's axes.
constexpr size_t kIdsInput = 0, kPositionInput = 1, kRowsInput = 2, kFirstCacheInput = 3;
constexpr size_t kLogitsOutput = 0, kFirstCacheOutput = 1;
constexpr size_t kCapacityAxis = 2;

std::vector<TensorType> cache_types(const Model& feed, int64_t context) {
  std::vector<TensorType> types;
  for (const TensorInfo& cache : std::span(feed.inputs()).subspan(kFirstCacheInput)) {
    Shape shape;
    for (const Dimension& axis : cache.shape) shape.push_back(axis.extent);
    shape.at(kCapacityAxis) = context;
    types.push_back({cache.dtype, std::move(shape)});
  }
  return types;
}

int64_t aligned_bytes(const TensorType& type) {
  return round_up(count(type.shape) * static_cast<int64_t>(size_of(type.dtype)), kAlignment);
}

// The same tensor serves for as long as the shape stays.
std::span<int64_t> integers(Tensor& tensor, std::initializer_list<int64_t> shape) {
  if (!std::ranges::equal(tensor.shape(), shape)) tensor = Tensor(DType::i64, shape);
  return tensor.as<int64_t>();
}

}  // namespace

int64_t chunk_size(int64_t tokens, int64_t most) {
  int64_t chosen = kChunkSizes.front();
  for (const int64_t size : kChunkSizes) {
    if (chosen < tokens && size <= most) chosen = size;
  }
  return chosen;
}

int64_t cache_bytes_of(const Model& feed, int64_t context) {
  int64_t bytes = 0;
  for (const TensorType& type : cache_types(feed, context)) {
    check_tensor(type.dtype, type.shape);
    bytes = checked_add(bytes, aligned_bytes(type));
  }
  return bytes;
}

Chunk::Chunk(const Model& feed, int64_t context)
    : inputs_(kFirstCacheInput), outputs_(kFirstCacheOutput) {
  for (const TensorType& type : cache_types(feed, context)) {
    const std::shared_ptr<std::byte> pages = allocate_sparse(aligned_bytes(type));
    outputs_.push_back(inputs_.emplace_back(type.dtype, type.shape, pages.get(), pages));
  }
}

void Chunk::fill(std::span<const int32_t> ids, int64_t size, int64_t position, bool all_logits) {
  const std::span<int64_t> tokens = integers(inputs_[kIdsInput], {1, size});
  std::fill(std::copy(ids.begin(), ids.end(), tokens.begin()), tokens.end(), ids.back());
  integers(inputs_[kPositionInput], {1}).front() = position;
  const std::span<int64_t> rows = integers(inputs_[kRowsInput], {all_logits ? size : 1});
  std::iota(rows.begin(), rows.end(), all_logits ? 0 : std::ssize(ids) - 1);
}

void Chunk::run(const Model& feed, Tensor logits) {
  outputs_[kLogitsOutput] = std::move(logits);
  const ScopeExit forget([this] { outputs_[kLogitsOutput] = {}; });
  feed.run(inputs_, outputs_);
}

Tensors Chunk::named_inputs(const Model& feed) const {
  Tensors named;
  for (size_t i = 0; i < inputs_.size(); ++i) named.emplace(feed.inputs()[i].name, inputs_[i]);
  return named;
}

}  // namespace rabbet
