// An exporter's graph behind the signatures of a language model. Its mask and positions are
// computed from `position`, in shapes that depend on the capacity alone.
#include "formats/decoder/exported/exported.h"

#include <algorithm>

#include "base/error.h"
#include "formats/decoder/exported/chosen_rows.h"
#include "formats/decoder/exported/export_folder.h"
#include "formats/decoder/exported/fixed_caches.h"
#include "formats/decoder/exported/growing_caches.h"
#include "formats/tuning.h"

namespace rabbet {
namespace decoder {
namespace {

// Two queries show both edges of a mask, and how they move.
constexpr int64_t kTriedTokens = 2;
// Masks are tried at this capacity as the model opens. Each plan for a larger one tries them again.
constexpr int64_t kMostTriedAtFirst = 8192;

// What a graph is given, by role.
struct ExportedOperands {
  Value ids, attention_mask, position_ids;
  bool uses_cache;
  std::function<Value(size_t cache, DType declared)> past;
};

std::vector<Value> in_graph_order(const Export& model, const ExportedOperands& given) {
  const auto operand = [&](const ExportedInput& input, DType dtype) -> Value {
    switch (input.role) {
      case ExportedInput::Role::ids:
        // Saturated, so that no id wraps around into the vocabulary.
        return dtype == given.ids.dtype() ? given.ids : saturate(given.ids, dtype);
      case ExportedInput::Role::attention_mask:
        return cast(given.attention_mask, dtype);
      case ExportedInput::Role::position_ids:
        return cast(given.position_ids, dtype);
      case ExportedInput::Role::use_cache:
        return full(given.ids.builder(), dtype, {1}, given.uses_cache ? 1 : 0);
      case ExportedInput::Role::past:
        break;
    }
    return given.past(input.cache, dtype);
  };
  std::vector<Value> operands;
  operands.reserve(model.inputs.size());
  for (size_t i = 0; i < model.inputs.size(); ++i)
    operands.push_back(operand(model.inputs[i], model.graph->inputs[i].dtype));
  return operands;
}

// GroupQueryAttention writes to a cache of any length and float type. Other graphs make theirs
// grow.
bool has_fixed_caches(const Export& model) {
  return std::ranges::any_of(model.graph->operators, [](const OperatorUse& use) {
    return use.name.ends_with("GroupQueryAttention");
  });
}

Shape cache_shape(const Export& model, size_t cache, int64_t batch, int64_t length) {
  const auto [groups, features] = model.traits.layers[cache / 2];
  return {batch, groups, length, features};
}

Value logits_of(const Export& model, std::span<const Value> results, Value ids) {
  const Value logits = results[model.logits];
  const Shape expected{ids.dim(0), ids.dim(1), model.traits.vocabulary};
  if (logits.shape() != expected)
    fail("expected logits of {}, found {}", text(expected), text(logits.shape()));
  return cast(logits, DType::f32);
}

// An onnx::Amender. Some graphs choose LongRoPE's factors by the largest position. The keys in a
// cache must all have the same, so they are told the largest that it can hold.
Value with_largest_position(const Feed& feed, std::string_view type,
                            std::span<const Value> operands, Value result) {
  if (type != "ReduceMax" || operands[0].size() != feed.ids.size()) return result;
  const Value all = reshape(feed.token_positions(), operands[0].shape());
  if (!is_same(cast(all, result.dtype()), operands[0])) return result;
  return full(result.builder(), result.dtype(), result.shape(), feed.caches[0].dim(2) - 1);
}

// The rule of each layer of a graph whose caches grow, which holds up to this capacity.
struct TriedRules {
  int64_t capacity = 0;
  std::vector<ScoreRule> layers;
};

TriedRules try_rules(const Export& model, int64_t capacity) {
  Builder builder;
  std::vector<Value> operands{builder.input({DType::i64, {1, kTriedTokens}}),
                              builder.input({DType::i64, {1}}), builder.input({DType::i64, {1}})};
  TriedRules rules{.capacity = std::max(capacity, kTriedTokens)};
  for (size_t cache = 0; cache < model.presents.size(); ++cache)
    operands.push_back(builder.input({DType::f32, cache_shape(model, cache, 1, rules.capacity)}));
  const Feed feed = Feed::of({}, operands);
  ScoreRuleFinder finder;
  GrowingCaches caches(feed, feed.ids, [&](size_t /*layer*/, Value product, Value weights) {
    return rules.layers.emplace_back(finder.find(product, weights));
  });
  const ExportedOperands given{.ids = feed.ids,
                               .attention_mask = full(builder, DType::i64, {1, rules.capacity}, 1),
                               .position_ids = feed.token_positions(),
                               .uses_cache = true,
                               .past = std::bind_front(&GrowingCaches::past, &caches)};
  const auto amend = [&](std::string_view type, std::span<const Value> read, Value result) {
    return caches.amend(type, read, with_largest_position(feed, type, read, result));
  };
  try {
    model.graph->lower_amended(builder, in_graph_order(model, given), {}, amend);
    caches.presents();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::model && error.kind() != Error::Kind::unsupported) throw;
    refuse("the graph's attention cannot be moved to a cache of fixed capacity: {}", error.what());
  }
  return rules;
}

class ExportedSource : public Source {
 public:
  ExportedSource(Export model, TriedRules rules, const Entrance& entrance)
      : model_(std::move(model)), rules_(std::move(rules)), entrance_(entrance) {
    format = model_.graph->format;
    operators = model_.graph->operators;
    metadata = model_.graph->metadata;
    files = model_.graph->files;
    describe_language_model(*this, model_.traits, entrance_);
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                           const Watcher& watch) const override {
    if (!entrance_.cache) return {lower_whole(builder, operands[0], watch)};
    const Feed feed = Feed::of(entrance_, operands);
    const int64_t tokens = feed.ids.dim(1), capacity = feed.caches[0].dim(2);
    if (tokens < 1 || tokens > capacity) {
      fail(Error::Kind::argument, "expected 1 to {} tokens, the caches' capacity, found {}",
           capacity, tokens);
    }
    const Pass pass = has_fixed_caches(model_) ? feed_fixed(builder, feed, watch)
                                               : feed_growing(builder, feed, watch);
    return feed.results(chosen_rows(pass.logits, feed), pass.presents);
  }

  std::shared_ptr<const Source> entered_by(std::string_view signature) const override {
    return std::make_shared<ExportedSource>(model_, rules_, entrance_of(signature));
  }

  std::unique_ptr<Tuning> tuning() const override {
    refuse(
        "a language model in an ONNX folder cannot be trained: use its GGUF file or its folder of "
        "safetensors");
  }

 private:
  struct Pass {
    Value logits;  // Of all tokens.
    std::vector<Value> presents;
  };

  Value lower_whole(Builder& builder, Value ids, const Watcher& watch) const {
    const int64_t length = has_fixed_caches(model_) ? ids.dim(1) : Extent(0);
    const ExportedOperands given{
        .ids = ids,
        .attention_mask = full(builder, DType::i64, ids.shape(), 1),
        .position_ids = broadcast_to(positions(builder, ids.dim(1)), ids.shape()),
        .uses_cache = false,
        .past = [&](size_t cache, DType dtype) {
          return full(builder, dtype, cache_shape(model_, cache, ids.dim(0), length), 0);
        }};
    return logits_of(model_, model_.graph->lower(builder, in_graph_order(model_, given), watch),
                     ids);
  }

  Pass feed_fixed(Builder& builder, const Feed& feed, const Watcher& watch) const {
    const int64_t tokens = feed.ids.dim(1), capacity = feed.caches[0].dim(2);
    // The graph counts the mask's ones. Where the tokens do not fit it finds none, and fails.
    const Value fits = (feed.position >= 0) & (feed.position <= capacity - tokens);
    const Value length = where(fits, feed.position + tokens, 0);
    FixedCaches caches(feed);
    const ExportedOperands given{
        .ids = feed.ids,
        .attention_mask = positions(builder, capacity, 1, 2) < along(length, 0, 2),
        .position_ids = feed.token_positions(),
        .uses_cache = true,
        .past = [&](size_t cache, DType /*declared*/) { return caches.past(cache); }};
    const auto amend = [&](std::string_view type, std::span<const Value> operands, Value result) {
      return caches.amend(type, with_largest_position(feed, type, operands, result));
    };
    const std::vector<Value> all =
        model_.graph->lower_amended(builder, in_graph_order(model_, given), watch, amend);
    Pass pass{logits_of(model_, all, feed.ids)};
    for (size_t cache = 0; cache < feed.caches.size(); ++cache) {
      const size_t output = model_.presents[cache];
      if (all[output].type() != caches.past(cache).type())
        refuse("'{}' is not its past with rows replaced", model_.graph->outputs[output].name);
      pass.presents.push_back(caches.present(cache, all[output]));
    }
    return pass;
  }

  // A graph may count one range of positions for all its sequences. It then sees them in one row.
  Pass feed_growing(Builder& builder, const Feed& feed, const Watcher& watch) const {
    const int64_t capacity = feed.caches[0].dim(2);
    const TriedRules rules = capacity <= rules_.capacity ? rules_ : try_rules(model_, capacity);
    for (const Value ids : {feed.ids, reshape(feed.ids, {1, -1})}) {
      if (auto pass = try_growing(builder, feed, ids, rules, watch)) return *pass;
    }
    refuse("the graph finds positions both by counting and from its mask, so it takes no batch");
  }

  // Empty if a sequence would be given another's positions.
  std::optional<Pass> try_growing(Builder& builder, const Feed& feed, Value ids,
                                  const TriedRules& rules, const Watcher& watch) const {
    GrowingCaches caches(feed, ids,
                         [&](size_t layer, Value, Value) { return rules.layers.at(layer); });
    const int64_t tokens = ids.dim(1), past = caches.total() - tokens;
    // To the graph, the past is padded on its left.
    const Value starts = along(slice(feed.position, 0, 0, ids.dim(0)), 0, 2);
    const ExportedOperands given{
        .ids = ids,
        .attention_mask = positions(builder, caches.total(), 1, 2) + starts >= past,
        .position_ids = reshape(feed.token_positions(), ids.shape()),
        .uses_cache = true,
        .past = std::bind_front(&GrowingCaches::past, &caches)};
    // A graph that takes no positions counts them on from the length of its past.
    const bool counts_on = !model_.takes(ExportedInput::Role::position_ids);
    // With several rows this only stands in, as a node of its own, to show who reads it.
    const Value counted =
        ids.dim(0) > 1 ? reduce(Reduce::Kind::max, given.position_ids, {0}) : given.position_ids;
    const auto amend = [&](std::string_view type, std::span<const Value> operands, Value result) {
      if (counts_on && type == "Range" && result.constant() && result.size() == tokens &&
          need_reals(operands[0])[0] == past)
        return cast(reshape(counted, {tokens}), result.dtype());
      return caches.amend(type, operands, with_largest_position(feed, type, operands, result));
    };
    const std::vector<Value> all =
        model_.graph->lower_amended(builder, in_graph_order(model_, given), watch, amend);
    Pass pass{logits_of(model_, all, ids), caches.presents()};
    if (counts_on && !caches.keys_depend_on(feed.position))
      refuse("the graph takes no 'position_ids', and how it finds positions is not understood");
    const Value shared = ids.dim(0) > 1 ? counted : given.attention_mask;
    if (feed.ids.dim(0) > 1 && depends_on(pass.logits, shared)) return {};
    return pass;
  }

  Export model_;
  TriedRules rules_;
  Entrance entrance_;
};

}  // namespace
}  // namespace decoder

std::shared_ptr<const Source> open_exported_decoder(const std::string& folder,
                                                    const SourceOptions& options) {
  using namespace decoder;
  if (!options.adapter.empty() || !options.weights.empty()) {
    refuse(
        "a language model in an ONNX folder takes no adapter, and its weights as they are: use its "
        "GGUF file or its folder of "
        "safetensors");
  }
  Export model = read_export(folder, options);
  // A graph with operators that cannot run still opens, so that they can be listed.
  const bool runs = std::ranges::all_of(model.graph->operators,
                                        [](const OperatorUse& use) { return use.problem.empty(); });
  TriedRules rules;
  if (runs && !has_fixed_caches(model))
    rules = try_rules(model, std::min(model.traits.trained_context, kMostTriedAtFirst));
  return std::make_shared<ExportedSource>(std::move(model), std::move(rules), Entrance());
}

}  // namespace rabbet
