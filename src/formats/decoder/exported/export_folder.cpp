#include "formats/decoder/exported/export_folder.h"

#include <algorithm>
#include <filesystem>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/decoder/model_folder.h"
#include "formats/folder.h"

namespace rabbet::decoder {
namespace {

using Role = ExportedInput::Role;

constexpr const char* kGenaiConfig = "genai_config.json";
// The best first. The last has no cache, and is here so that it is refused for that.
constexpr const char* kOptimumFiles[] = {"model.onnx", "decoder_model_merged.onnx",
                                         "decoder_with_past_model.onnx", "decoder_model.onnx"};

// Optimum's file. One of another name, such as model_quantized.onnx, counts if it is the only one.
std::string optimum_file(const ModelFolder& folder) {
  std::vector<std::string> others;
  for (const std::string subfolder : {"", "onnx/"}) {
    for (const char* name : kOptimumFiles) {
      if (folder.has(subfolder + name)) return subfolder + name;
    }
    std::error_code absent;
    const auto path = std::filesystem::path(folder.path) / subfolder;
    for (const auto& entry : std::filesystem::directory_iterator(path, absent)) {
      if (entry.path().extension() == ".onnx")
        others.push_back(subfolder + entry.path().filename().string());
    }
  }
  if (others.size() != 1)
    refuse("expected model.onnx or one other ONNX file, found {} others", others.size());
  return others[0];
}

std::shared_ptr<const OnnxSource> open_graph(const ModelFolder& folder, const Config& decoder,
                                             const SourceOptions& options) {
  if (decoder.has("pipeline")) refuse("{} is not supported", decoder.name_of("pipeline"));
  const std::optional<std::string> stated = decoder.string("filename");
  const std::string name = stated ? *stated : optimum_file(folder);
  const std::filesystem::path base(folder.path);
  const std::string real =
      stated ? file_under(base, base / kGenaiConfig, name, "the graph") : folder.path_of(name);
  const auto file = File::open(real, options.copy_files);
  credit_file(file->bytes().size());
  // Its weights are named from where it seems to lie.
  return std::make_shared<OnnxSource>(file, (base / name).string(), options);
}

std::optional<size_t> place_of(const std::vector<TensorInfo>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  if (found == ports.end()) return {};
  return found - ports.begin();
}

size_t output_named(const Source& graph, const std::string& name) {
  const std::optional<size_t> place = place_of(graph.outputs, name);
  if (!place) refuse("the graph has no output '{}'", name);
  return *place;
}

// The name of a layer's "key" or "value" cache. Optimum's names are genai's defaults.
std::string cache_name(const Config& names, std::string_view tense, std::string_view kind,
                       size_t layer) {
  const std::string_view prefix = tense == "past" ? "past_key_values" : tense;
  std::string name = names.string(fmt::format("{}_{}_names", tense, kind))
                         .value_or(fmt::format("{}.%d.{}", prefix, kind));
  const size_t blank = name.find("%d");
  if (blank == std::string::npos) fail("the cache name '{}' has no '%d' for the layer", name);
  return name.replace(blank, 2, std::to_string(layer));
}

CacheShape shape_of_cache(const TensorInfo& past, const Config& decoder) {
  if (!is_float(past.dtype) || past.shape.size() != 4)
    refuse("the cache '{}' is not floats of [batch,heads,length,features]", past.name);
  const auto extent = [&](size_t axis, std::string_view setting) {
    const int64_t declared = past.shape[axis].extent;
    const int64_t found = declared > 0 ? declared : decoder.integer(setting).value_or(0);
    if (found < 1) refuse("nothing gives the extent of axis {} of '{}'", axis, past.name);
    return found;
  };
  return {extent(1, "num_key_value_heads"), extent(3, "head_size")};
}

// Adds the layers, and gives each cache its role.
void find_caches(Export& model, const Config& decoder,
                 std::map<std::string, ExportedInput>& roles) {
  const Source& graph = *model.graph;
  const Config inputs = decoder.object("inputs"), outputs = decoder.object("outputs");
  for (size_t layer = 0;; ++layer) {
    const auto keys = place_of(graph.inputs, cache_name(inputs, "past", "key", layer));
    if (!keys) break;
    model.traits.layers.push_back(shape_of_cache(graph.inputs[*keys], decoder));
    for (const std::string_view kind : {"key", "value"}) {
      roles[cache_name(inputs, "past", kind, layer)] = {Role::past, model.presents.size()};
      model.presents.push_back(output_named(graph, cache_name(outputs, "present", kind, layer)));
    }
  }
  if (model.traits.layers.empty()) {
    refuse(
        "the graph takes no past keys and values; export the model with the task "
        "'text-generation-with-past'");
  }
}

void find_ports(Export& model, const Config& decoder) {
  const auto stated = [&](std::string_view side, const std::string& name) {
    return decoder.object(side).string(name).value_or(name);
  };
  std::map<std::string, ExportedInput> roles{
      {stated("inputs", "input_ids"), {Role::ids}},
      {stated("inputs", "attention_mask"), {Role::attention_mask}},
      {stated("inputs", "position_ids"), {Role::position_ids}},
      {"use_cache_branch", {Role::use_cache}}};
  find_caches(model, decoder, roles);
  for (const TensorInfo& input : model.graph->inputs) {
    const auto found = roles.find(input.name);
    if (found == roles.end()) refuse("the graph's input '{}' is not supported", input.name);
    model.inputs.push_back(found->second);
  }
  if (!model.takes(Role::ids)) refuse("the graph has no input 'input_ids'");
  model.logits = output_named(*model.graph, stated("outputs", "logits"));
  const std::vector<Dimension>& logits = model.graph->outputs[model.logits].shape;
  if (logits.size() == 3 && logits[1].extent == 1)
    refuse("the graph gives the logits of one token alone, as with 'prune_lm_head'");
}

// The first of these settings that is there.
int64_t stated_size(const Config& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    const std::optional<int64_t> size = config.integer(key);
    if (size && *size < 1) fail("{} must be positive, but is {}", config.name_of(key), *size);
    if (size) return *size;
  }
  fail("{} is missing", config.name_of(*keys.begin()));
}

LanguageTraits genai_traits(const Config& model) {
  return {.architecture = model.string("type").value_or(""),
          .vocabulary = stated_size(model, {"vocab_size"}),
          .trained_context = stated_size(model, {"context_length"})};
}

LanguageTraits optimum_traits(const Config& whole) {
  const Config config = whole.has("text_config") ? whole.object("text_config") : whole;
  LanguageTraits traits{
      .architecture = config.string("model_type").value_or(""),
      .vocabulary = stated_size(config, {"vocab_size"}),
      .trained_context = stated_size(config, {"max_position_embeddings", "n_positions"})};
  // The exporter traces a short prompt, so of LongRoPE's factors it keeps only those for one.
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  for (const Config& rope : {config.object("rope_scaling"), config.object("rope_parameters")}) {
    if (rope.has("long_factor"))
      traits.trained_context = stated_size(config.has(kOriginal) ? config : rope, {kOriginal});
  }
  return traits;
}

}  // namespace

bool Export::takes(Role role) const {
  return std::ranges::find(inputs, role, &ExportedInput::role) != inputs.end();
}

Export read_export(const std::string& path, const SourceOptions& options) {
  const ModelFolder folder{path};
  const Config genai = folder.config(kGenaiConfig).object("model");
  const Config decoder = genai.object("decoder");
  Export model{.graph = open_graph(folder, decoder, options),
               .traits = folder.has(kGenaiConfig) ? genai_traits(genai)
                                                  : optimum_traits(folder.config("config.json"))};
  model.traits.stop_tokens = folder.stop_tokens();
  find_ports(model, decoder);
  return model;
}

}  // namespace rabbet::decoder
