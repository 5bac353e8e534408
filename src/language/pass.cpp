#include "language/pass.h"

#include <algorithm>
#include <numeric>

#include "base/allowance.h"
#include "base/memory.h"
#include "base/scope_exit.h"
#include "base/shape.h"

namespace rabbet::language {
namespace {

// Positions among the signature's inputs, where `rows` and `sampling` are the last two, among its
// outputs, and among a cache's axes.
constexpr size_t kIdsInput = 0, kPositionInput = 1, kSlotsInput = 2, kFirstCacheInput = 3;
constexpr size_t kLogitsOutput = 0, kTokensOutput = 1, kFirstCacheOutput = 2;
constexpr size_t kPlaceAxis = 0, kHeadAxis = 1, kCapacityAxis = 2, kFeatureAxis = 3;

std::vector<TensorType> cache_types(const Model& batch, int64_t places, int64_t context) {
  std::vector<TensorType> types;
  for (const TensorInfo& cache : std::span(batch.inputs()).subspan(kFirstCacheInput)) {
    Shape shape;
    for (const Dimension& axis : cache.shape) shape.push_back(axis.extent);
    shape.at(kPlaceAxis) = places;
    shape.at(kCapacityAxis) = context;
    check_tensor(cache.dtype, shape);
    types.push_back({cache.dtype, std::move(shape)});
  }
  return types;
}

// The same tensor serves for as long as the shape stays.
const Tensor& fit(Tensor& tensor, DType dtype, std::initializer_list<int64_t> shape) {
  if (!std::ranges::equal(tensor.shape(), shape)) tensor = Tensor(dtype, shape);
  return tensor;
}

std::span<int64_t> integers(Tensor& tensor, std::initializer_list<int64_t> shape) {
  return fit(tensor, DType::i64, shape).as<int64_t>();
}

}  // namespace

int64_t cache_bytes_of(const Model& batch, int64_t context) {
  int64_t bytes = 0;
  for (const auto& [dtype, shape] : cache_types(batch, 1, context)) {
    bytes = checked_add(bytes,
                        round_up(count(shape) * static_cast<int64_t>(size_of(dtype)), kAlignment));
  }
  return bytes;
}

Pass::MorePlaces::MorePlaces(const LoadedModel& model, int64_t places)
    : model(model), bytes(count(Shape{places, model.cache_bytes})) {
  model.home.reserve(bytes);
}

Pass::MorePlaces::~MorePlaces() {
  model.home.reserve(-bytes);
  model.most_tokens = model.sizes.chunks.back();
}

Pass::Pass(const LoadedModel& model, int64_t places)
    : model_(model), places_(places), inputs_(kFirstCacheInput), outputs_(kFirstCacheOutput) {
  const Allowance allowance(model.options.limits);
  for (const auto& [dtype, shape] : cache_types(model.batch, places, model.options.context)) {
    outputs_.push_back(inputs_.emplace_back(model.home.allocate(dtype, shape)));
  }
  inputs_.resize(inputs_.size() + 2);
  if (places == 1 || !has_byte_limit(model.options)) return;
  more_places_.emplace(model, places - 1);
  model.check_memory_limit(decoding_inputs(0));
}

int64_t Pass::chunk_for(int64_t tokens, int64_t position, int64_t most) const {
  const int64_t room = model_.options.context - position;
  return model_.sizes.chunk_for(tokens, std::min({most, room, model_.most_tokens.load()}));
}

void Pass::fill(std::span<const Part> parts, int64_t size, Wanted wanted) {
  const int64_t given = std::ssize(parts);
  const int64_t batch = std::max(given, std::min(model_.sizes.batch_for(given), most_parts()));
  const std::span<int64_t> ids = integers(inputs_[kIdsInput], {batch, size});
  const std::span<int64_t> positions = integers(inputs_[kPositionInput], {batch});
  const std::span<int64_t> slots = integers(inputs_[kSlotsInput], {batch});
  Tensor &rows = inputs_.end()[-2], &sampling = inputs_.back();
  const bool draws = wanted == Wanted::tokens && model_.home.is_device();
  if (draws) {
    fit(sampling, DType::f32, {batch, sizeof(Sampling) / sizeof(float)});
  } else {
    sampling = {};
  }
  fit(outputs_[kTokensOutput], DType::i32, {draws ? batch : 0});

  // The last part stands in for those that are missing.
  for (int64_t b = 0; b < batch; ++b) {
    const Part& part = parts[std::min(b, given - 1)];
    const std::span<int64_t> own = ids.subspan(b * size, size);
    std::fill(std::ranges::copy(part.ids, own.begin()).out, own.end(), part.ids.back());
    positions[b] = part.position;
    slots[b] = part.place;
    if (draws) static_cast<Sampling*>(sampling.data())[b] = part.sampling;
  }

  // Only a pass of one part has more than one token for each.
  if (size == 1) {
    rows = {};
  } else if (wanted == Wanted::all_logits) {
    const std::span<int64_t> all = integers(rows, {size});
    std::iota(all.begin(), all.end(), 0);
  } else {
    integers(rows, {1}).front() = std::ssize(parts.front().ids) - 1;
  }
}

bool Pass::run(Tensor logits) {
  outputs_[kLogitsOutput] = std::move(logits);
  const ScopeExit forget([this] { outputs_[kLogitsOutput] = {}; });
  try {
    model_.batch.run(inputs_, outputs_);
    return true;
  } catch (const Error& error) {
    const std::optional<Error> too_low = model_.limit_with_caches(error);
    const int64_t tokens = inputs_[kIdsInput].size();
    if (!too_low || tokens == 1) throw too_low.value_or(error);
    model_.most_tokens = tokens - 1;
    return false;
  }
}

bool Pass::run() {
  const int64_t batch = inputs_[kSlotsInput].size(), vocabulary = model_.vocabulary;
  if (!all_logits_) all_logits_ = model_.home.allocate(DType::f32, {places_, vocabulary});
  if (logits_.size() != batch * vocabulary) logits_ = front_of(all_logits_, {batch, vocabulary});
  return run(logits_);
}

int32_t Pass::token(int64_t part) const {
  const std::span<const int32_t> tokens = outputs_[kTokensOutput].as<int32_t>();
  return tokens.empty() ? -1 : tokens[part];
}

Logits Pass::fetch_logits(int64_t parts) {
  if (!logits_.device()) return logits_.as<float>().first(parts * model_.vocabulary);
  if (parts == 0) return {};
  if (!fetched_) fetched_ = Tensor(DType::f32, all_logits_.shape());
  const Shape shape{parts, model_.vocabulary};
  copy_tensor(front_of(logits_, shape), front_of(fetched_, shape));
  return fetched_.as<float>().first(count(shape));
}

void Pass::copy(int64_t to_place, int64_t from_place, int64_t first, int64_t end) const {
  std::vector<ByteCopy> heads;
  for (const Tensor& cache : std::span(outputs_).subspan(kFirstCacheOutput)) {
    const Shape& shape = cache.shape();
    const size_t row = shape[kFeatureAxis] * size_of(cache.dtype());
    heads.clear();
    for (int64_t head = 0; head < shape[kHeadAxis]; ++head) {
      const auto offset = [&](int64_t place) {
        return ((place * shape[kHeadAxis] + head) * shape[kCapacityAxis] + first) * row;
      };
      heads.push_back({(end - first) * row, offset(to_place), offset(from_place)});
    }
    copy_within(cache, heads);
  }
}

Tensors Pass::decoding_inputs(int64_t position) {
  constexpr std::array<int32_t, 1> kAnyToken{0};
  fill(std::array{Part{0, position, kAnyToken}}, 1, Wanted::tokens);
  std::vector<TensorInfo> ports = model_.batch.inputs();
  std::ranges::copy(model_.batch.optional_inputs(), std::back_inserter(ports));
  Tensors named;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i]) named.emplace(ports.at(i).name, inputs_[i]);
  }
  return named;
}

}  // namespace rabbet::language
