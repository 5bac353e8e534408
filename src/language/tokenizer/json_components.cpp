#include "language/tokenizer/json_components.h"

#include <algorithm>

#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

using decoder::Config;

// Each step takes some stack, and a pass over the text. Real tokenizers have under ten.
constexpr size_t kMostComponents = 32;

void add_components(const Config& component, std::string_view list, std::vector<Config>& found) {
  if (required_string(component, "type") == "Sequence") {
    for (const Config& inner : component.objects(list)) add_components(inner, list, found);
    return;
  }
  if (found.size() == kMostComponents) {
    refuse("{}: more than {} steps are not supported", component.name_of("type"), kMostComponents);
  }
  found.push_back(component);
}

// The member `key`, with each Sequence replaced by the items of its `list`.
std::vector<Config> components(const Config& root, std::string_view key, std::string_view list) {
  std::vector<Config> found;
  if (root.has(key)) add_components(root.object(key), list, found);
  return found;
}

[[noreturn]] void refuse_value(const Config& component, std::string_view key) {
  refuse("{} is '{}', which is not supported", component.name_of(key),
         required_string(component, key));
}

Pattern pattern_of(const Config& component) {
  const Config pattern = component.object("pattern");
  if (const auto regex = pattern.string("Regex")) return Pattern::regex(*regex);
  return Pattern::literal(required_string(pattern, "String"));
}

std::string character_of(const Config& object, std::string_view key) {
  std::string text = required_string(object, key);
  if (text.empty() || first_character(text) != text) refuse_value(object, key);
  return text;
}

TextStep normalizing_step(const Config& component) {
  const std::string type = required_string(component, "type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    allow_settings(component, {});
    return NormalForm{.compatible = type.starts_with("NFK"), .composed = type.ends_with('C')};
  }
  if (type == "Prepend") {
    allow_settings(component, {"prepend"});
    return Prepend{required_string(component, "prepend")};
  }
  if (type != "Replace") refuse_value(component, "type");
  allow_settings(component, {"pattern", "content"});
  return Replace{pattern_of(component), required_string(component, "content")};
}

Split splitting_step(const Config& component) {
  allow_settings(component, {"pattern", "behavior", "invert"});
  constexpr std::pair<std::string_view, Split::Matches> kBehaviors[] = {
      {"Isolated", Split::Matches::alone},
      {"Contiguous", Split::Matches::together},
      {"Removed", Split::Matches::removed},
      {"MergedWithPrevious", Split::Matches::with_previous},
      {"MergedWithNext", Split::Matches::with_next}};
  for (const auto& [name, matches] : kBehaviors) {
    if (name != required_string(component, "behavior")) continue;
    return {pattern_of(component), matches, component.boolean("invert").value_or(false)};
  }
  refuse_value(component, "behavior");
}

// Older files have `add_prefix_space`.
std::string prepend_scheme(const Config& metaspace) {
  allow_settings(metaspace,
                 {"replacement", "prepend_scheme", "add_prefix_space", "split", "str_rep"});
  if (!metaspace.boolean("add_prefix_space").value_or(true)) return "never";
  std::string scheme = metaspace.string("prepend_scheme").value_or("always");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse_value(metaspace, "prepend_scheme");
  }
  return scheme;
}

void add_metaspace(const Config& component, TextSteps& steps) {
  const std::string mark = character_of(component, "replacement");
  const std::string scheme = prepend_scheme(component);
  steps.emplace_back(Replace{Pattern::literal(" "), mark});
  if (scheme != "never") {
    steps.emplace_back(
        Prepend{.text = mark, .unless_present = true, .first_only = scheme == "first"});
  }
  if (component.boolean("split").value_or(true)) {
    steps.emplace_back(Split{Pattern::literal(mark), Split::Matches::with_next});
  }
}

void add_byte_level(const Config& component, TextSteps& steps) {
  allow_settings(component, {"add_prefix_space", "trim_offsets", "use_regex"});
  if (component.boolean("add_prefix_space").value_or(true)) {
    steps.emplace_back(Prepend{.text = " ", .unless_present = true});
  }
  if (component.boolean("use_regex").value_or(true)) {
    steps.emplace_back(Split{Pattern::regex(kGpt2Pattern)});
  }
  steps.emplace_back(ToByteAlphabet{});
}

Dims template_prefix(const Config& processor) {
  const std::vector<Config> items = processor.objects("single");
  if (items.size() > kMostComponents) refuse("{} is too long", processor.name_of("single"));
  Dims ids;
  for (const Config& item : items) {
    if (item.has("Sequence")) break;
    const std::string name = required_string(item.object("SpecialToken"), "id");
    const Config tokens = processor.object("special_tokens");
    if (!tokens.has(name)) fail("{} is missing", tokens.name_of(name));
    for (const int64_t id : tokens.object(name).integers("ids")) ids.push_back(id);
  }
  return ids;
}

}  // namespace

std::string required_string(const Config& object, std::string_view key) {
  auto text = object.string(key);
  if (!text) fail("{} is missing", object.name_of(key));
  return std::move(*text);
}

void allow_settings(const Config& component, std::initializer_list<std::string_view> known) {
  for (const std::string& key : component.keys()) {
    if (key != "type" && std::ranges::count(known, key) == 0) {
      refuse("{} is not supported", component.name_of(key));
    }
  }
}

TextSteps read_normalizer(const Config& root) {
  TextSteps steps;
  for (const Config& component : components(root, "normalizer", "normalizers")) {
    steps.push_back(normalizing_step(component));
  }
  return steps;
}

TextSteps read_splitter(const Config& root) {
  TextSteps steps;
  for (const Config& component : components(root, "pre_tokenizer", "pretokenizers")) {
    const std::string type = required_string(component, "type");
    if (type == "Split") {
      steps.emplace_back(splitting_step(component));
    } else if (type == "Digits") {
      allow_settings(component, {"individual_digits"});
      const bool alone = component.boolean("individual_digits").value_or(false);
      steps.emplace_back(Split{Pattern::regex(kDigitPattern),
                               alone ? Split::Matches::alone : Split::Matches::together});
    } else if (type == "Metaspace") {
      add_metaspace(component, steps);
    } else if (type == "ByteLevel") {
      add_byte_level(component, steps);
    } else {
      refuse_value(component, "type");
    }
  }
  return steps;
}

Spelling read_spelling(const Config& root) {
  Spelling spelling{.spaces_between = !root.has("decoder")};
  bool fused = false;  // Later decoders see the whole text, and not each token.
  for (const Config& component : components(root, "decoder", "decoders")) {
    const std::string type = required_string(component, "type");
    const bool may_unmark = !fused && !spelling.byte_tokens && spelling.space_mark.empty();
    if (type == "ByteLevel" && may_unmark) {
      spelling.byte_alphabet = fused = true;
    } else if (type == "Metaspace" && may_unmark) {
      spelling.space_mark = character_of(component, "replacement");
      spelling.drops_first_space = prepend_scheme(component) != "never";
    } else if (type == "Replace" && may_unmark && component.string("content") == " ") {
      spelling.space_mark = character_of(component.object("pattern"), "String");
    } else if (type == "ByteFallback" && !fused) {
      spelling.byte_tokens = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && !spelling.drops_first_space &&
               component.string("content") == " " && component.integer("start") == 1 &&
               component.integer("stop") == 0) {
      spelling.drops_first_space = true;
    } else {
      refuse("{} is '{}', which is not supported in this place or with these settings",
             component.name_of("type"), type);
    }
  }
  return spelling;
}

Dims read_prompt_prefix(const Config& root) {
  Dims prefix;
  for (const Config& component : components(root, "post_processor", "processors")) {
    const std::string type = required_string(component, "type");
    if (type == "ByteLevel") continue;  // It changes only offsets.
    if (type != "TemplateProcessing") refuse_value(component, "type");
    const Dims more = template_prefix(component);
    prefix.insert(prefix.begin(), more.begin(), more.end());
  }
  return prefix;
}

}  // namespace rabbet::tokenizing
