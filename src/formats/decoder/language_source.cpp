#include "formats/decoder/language_source.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace rabbet::decoder {
namespace {

struct Entrance {
  std::string_view key;
  std::optional<DType> cache;
};
constexpr Entrance kEntrances[] = {
    {"main", std::nullopt}, {"feed_f16", DType::f16}, {"feed_f32", DType::f32}};

// What `plan` and `bench` take when they are given no shapes: a short prompt.
constexpr int64_t kStoredTokens = 16, kStoredCapacity = 512;

TensorInfo port(std::string name, DType dtype, std::vector<Dimension> shape, Shape stored = {}) {
  return {.name = std::move(name),
          .dtype = dtype,
          .shape = std::move(shape),
          .stored_shape = std::move(stored)};
}

void describe_main(Source& source, const LanguageTraits& traits) {
  const Dimension batch{.name = "batch"}, tokens{.name = "tokens"};
  source.inputs = {port("input_ids", DType::i64, {batch, tokens}, {1, kStoredTokens})};
  source.outputs = {port("logits", DType::f32, {batch, tokens, {traits.vocabulary}})};
}

void describe_feed(Source& source, const LanguageTraits& traits, DType cache) {
  const Dimension one{1}, tokens{.name = "tokens"}, rows{.name = "rows"};
  source.inputs = {port("input_ids", DType::i64, {one, tokens}, {1, kStoredTokens}),
                   port("position", DType::i64, {one}), port("rows", DType::i64, {rows}, {1})};
  source.outputs = {port("logits", DType::f32, {rows, {traits.vocabulary}})};
  for (size_t layer = 0; layer < traits.layers.size(); ++layer) {
    const auto [groups, features] = traits.layers[layer];
    const std::vector<Dimension> shape{one, {groups}, {.name = "capacity"}, {features}};
    for (const std::string_view kind : {"key", "value"}) {
      source.inputs.push_back(port(fmt::format("past.{}.{}", layer, kind), cache, shape,
                                   {1, groups, kStoredCapacity, features}));
      source.outputs.push_back(port(fmt::format("present.{}.{}", layer, kind), cache, shape));
    }
  }
}

std::vector<std::pair<std::string, size_t>> by_own_names(const std::vector<TensorInfo>& ports) {
  std::vector<std::pair<std::string, size_t>> names;
  names.reserve(ports.size());
  for (const TensorInfo& info : ports) names.emplace_back(info.name, names.size());
  return names;
}

// Configurations often name tokens that their model does not have, such as -1 for none.
std::string listed_stop_tokens(const LanguageTraits& traits) {
  std::string list;
  for (const int64_t token : std::set(traits.stop_tokens.begin(), traits.stop_tokens.end())) {
    if (token < 0 || token >= traits.vocabulary) continue;
    list += (list.empty() ? "" : ",") + std::to_string(token);
  }
  return list;
}

}  // namespace

Feed::Feed(std::span<const Value> operands)
    : ids(operands[0]), position(operands[1]), rows(operands[2]), caches(operands.subspan(3)) {}

std::optional<DType> cache_type_of(std::string_view signature) {
  const Entrance* found = std::ranges::find(kEntrances, signature, &Entrance::key);
  if (found == std::end(kEntrances)) {
    fail(Error::Kind::argument, "the model has no signature '{}'", signature);
  }
  return found->cache;
}

void describe_language_model(Source& source, const LanguageTraits& traits,
                             std::optional<DType> cache) {
  cache ? describe_feed(source, traits, *cache) : describe_main(source, traits);
  source.signatures = {
      {.inputs = by_own_names(source.inputs), .outputs = by_own_names(source.outputs)}};
  for (const Entrance& entrance : kEntrances) {
    if (entrance.cache == cache) {
      source.signatures[0].key = entrance.key;
    } else {
      source.signatures.push_back({std::string(entrance.key)});
    }
  }
  source.metadata["architecture"] = traits.architecture;
  source.metadata["vocabulary"] = std::to_string(traits.vocabulary);
  source.metadata["trained_context"] = std::to_string(traits.trained_context);
  source.metadata["stop_tokens"] = listed_stop_tokens(traits);
}

}  // namespace rabbet::decoder
