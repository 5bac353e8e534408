#include "formats/decoder/language_source.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace rabbet::decoder {
namespace {

constexpr Entrance kEntrances[] = {{},
                                   {"feed_f16", DType::f16},
                                   {"feed_f32", DType::f32},
                                   {"batch_f16", DType::f16, true},
                                   {"batch_f32", DType::f32, true}};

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

void describe_feed(Source& source, const LanguageTraits& traits) {
  const Dimension one{1}, tokens{.name = "tokens"}, rows{.name = "rows"};
  source.inputs = {port("input_ids", DType::i64, {one, tokens}, {1, kStoredTokens}),
                   port("position", DType::i64, {one}), port("rows", DType::i64, {rows}, {1})};
  source.outputs = {port("logits", DType::f32, {rows, {traits.vocabulary}})};
}

void describe_batch(Source& source, const LanguageTraits& traits) {
  const Dimension batch{.name = "batch"}, tokens{.name = "tokens"}, rows{.name = "rows"};
  source.inputs = {port("input_ids", DType::i64, {batch, tokens}, {1, kStoredTokens}),
                   port("position", DType::i64, {batch}, {1}),
                   port("slots", DType::i64, {batch}, {1})};
  source.defaults = {
      port("rows", DType::i64, {rows}, {1}),
      port("sampling", DType::f32, {rows, {Sample::kSettings}}, {1, Sample::kSettings})};
  source.outputs = {port("logits", DType::f32, {rows, {traits.vocabulary}}),
                    port("tokens", DType::i32, {{.name = "sampled"}})};
}

void describe_caches(Source& source, const LanguageTraits& traits, const Entrance& entrance) {
  const DType cache = *entrance.cache;
  const Dimension slots = entrance.is_batch ? Dimension{.name = "caches"} : Dimension{1};
  for (size_t layer = 0; layer < traits.layers.size(); ++layer) {
    const auto [groups, features] = traits.layers[layer];
    const std::vector<Dimension> shape{slots, {groups}, {.name = "capacity"}, {features}};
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

Entrance entrance_of(std::string_view signature) {
  const Entrance* found = std::ranges::find(kEntrances, signature, &Entrance::key);
  if (found == std::end(kEntrances)) {
    fail(Error::Kind::argument, "the model has no signature '{}'", signature);
  }
  return *found;
}

Feed Feed::of(const Entrance& entrance, std::span<const Value> operands) {
  Feed feed{.ids = operands[0],
            .position = operands[1],
            .caches = operands.subspan(3),
            .is_batch = entrance.is_batch};
  if (!feed.is_batch) {
    feed.slots = full(feed.ids.builder(), DType::i64, {1}, 0);
    feed.rows = operands[2];
    return feed;
  }
  feed.slots = operands[2];
  feed.caches = feed.caches.first(feed.caches.size() - 2);
  feed.rows = operands[operands.size() - 2];
  feed.sampling = operands.back();
  const Extent batch = feed.ids.dim(0), rows = feed.rows ? feed.rows.size() : batch;
  const auto expect = [](Value x, std::string_view name, int64_t extent, std::string_view each) {
    if (x && x.dim(0) != extent) {
      fail(Error::Kind::argument, "input '{}' has {} entries: expected {}, one for each {}", name,
           x.dim(0), extent, each);
    }
  };
  expect(feed.position, "position", batch, "sequence");
  expect(feed.slots, "slots", batch, "sequence");
  expect(feed.sampling, "sampling", rows, "row of logits");
  if (feed.ids.size() == 0) fail(Error::Kind::argument, "input 'input_ids' holds no tokens");
  return feed;
}

Value Feed::token_positions() const {
  return along(position, 0, 2) + positions(ids.builder(), ids.dim(1), 1, 2);
}

Value Feed::wanted_rows(Value x) const {
  if (rows) return gather(x, rows, 0);
  return slice(x, 0, ids.dim(1) - 1, ids.dim(0), ids.dim(1));
}

std::vector<Value> Feed::results(Value logits, std::span<const Value> presents) const {
  std::vector<Value> all{logits};
  if (is_batch) {
    all.push_back(sampling ? emit(Sample{}, {logits, sampling})
                           : full(ids.builder(), DType::i32, {0}, 0));
  }
  all.insert(all.end(), presents.begin(), presents.end());
  return all;
}

void describe_language_model(Source& source, const LanguageTraits& traits,
                             const Entrance& entrance) {
  source.has_few_shapes = true;
  if (entrance.cache) {
    entrance.is_batch ? describe_batch(source, traits) : describe_feed(source, traits);
    describe_caches(source, traits, entrance);
  } else {
    describe_main(source, traits);
  }
  source.signatures = {{.key = std::string(entrance.key),
                        .inputs = by_own_names(source.inputs),
                        .outputs = by_own_names(source.outputs)}};
  for (const Entrance& other : kEntrances) {
    if (other.key != entrance.key) source.signatures.push_back({std::string(other.key)});
  }
  source.metadata["architecture"] = traits.architecture;
  source.metadata["vocabulary"] = std::to_string(traits.vocabulary);
  source.metadata["trained_context"] = std::to_string(traits.trained_context);
  source.metadata["stop_tokens"] = listed_stop_tokens(traits);
}

}  // namespace rabbet::decoder
