#include "formats/decoder/weights.h"

#include <algorithm>

#include "base/error.h"

namespace rabbet::decoder {
namespace {

// What a format calls each module. Those of a layer come after `layers`, its number and a dot.
struct ModuleNames {
  std::string embedding, final_norm, head, layers;
  std::string_view attention_norm, q, k, v, qkv, q_norm, k_norm, attention_output;
  std::string_view attention_output_norm, feed_forward_norm, gate, up, gate_up, down;
  std::string_view feed_forward_output_norm;
};

class ModuleFinder : Modules {
 public:
  ModuleFinder(const Settings& settings, TensorsByName stored, ModuleNames names)
      : Modules(std::move(stored)), settings_(settings), names_(std::move(names)) {}

  Weights take_all() {
    Weights weights{.head_name = names_.head};
    // Of two tied matrices a file may have either, or both.
    const bool has_head = has(names_.head);
    weights.is_tied = settings_.tied && !(has_head && has(names_.embedding));
    const Shape table{settings_.vocabulary, settings_.width};
    weights.embedding =
        take("Embedding", weights.is_tied && has_head ? names_.head : names_.embedding, table);
    for (size_t i = 0; i < settings_.windowed.size(); ++i) {
      weights.layers.push_back(take_layer(fmt::format("{}{}.", names_.layers, i)));
    }
    weights.final_norm = take("RMSNorm", names_.final_norm, {settings_.width});
    if (weights.is_tied) {
      weights.head = {.name = "logits", .weight = weights.embedding.weight};
      count_use("Linear", weights.head.name);
    } else {
      weights.head = take("Linear", names_.head, table);
    }
    weights.operators = finish(settings_.architecture->name);
    return weights;
  }

 private:
  LayerWeights take_layer(const std::string& prefix) {
    const Settings& s = settings_;
    const auto norm = [&](std::string_view name, int64_t size) {
      return take("RMSNorm", prefix + std::string(name), {size});
    };
    const auto linear = [&](std::string_view name, const Shape& shape, bool biased) {
      return take("Linear", prefix + std::string(name), shape, biased);
    };
    const int64_t queries = s.heads * s.head_size, keys = s.groups * s.head_size;
    LayerWeights layer{
        .attention_name = prefix + "attention",
        .attention_norm = norm(names_.attention_norm, s.width),
        .attention_output = linear(names_.attention_output, {s.width, queries}, s.output_bias),
        .feed_forward_norm = norm(names_.feed_forward_norm, s.width),
        .down = linear(names_.down, {s.width, s.inner_width}, s.feed_forward_bias)};
    count_use("Attention", layer.attention_name);

    if (has(prefix + std::string(names_.qkv))) {
      layer.qkv = {linear(names_.qkv, {queries + 2 * keys, s.width}, s.qkv_bias)};
    } else {
      layer.qkv = {linear(names_.q, {queries, s.width}, s.qkv_bias),
                   linear(names_.k, {keys, s.width}, s.qkv_bias),
                   linear(names_.v, {keys, s.width}, s.qkv_bias)};
    }
    if (s.architecture->fused) {
      layer.gate_up = {linear(names_.gate_up, {2 * s.inner_width, s.width}, s.feed_forward_bias)};
    } else {
      layer.gate_up = {linear(names_.gate, {s.inner_width, s.width}, s.feed_forward_bias),
                       linear(names_.up, {s.inner_width, s.width}, s.feed_forward_bias)};
    }
    if (s.architecture->head_norms) {
      layer.q_norm = norm(names_.q_norm, s.head_size);
      layer.k_norm = norm(names_.k_norm, s.head_size);
    }
    if (s.architecture->output_norms) {
      layer.attention_output_norm = norm(names_.attention_output_norm, s.width);
      layer.feed_forward_output_norm = norm(names_.feed_forward_output_norm, s.width);
    }
    return layer;
  }

  const Settings& settings_;
  ModuleNames names_;
};

ModuleNames gguf_module_names() {
  return {.embedding = "token_embd",
          .final_norm = "output_norm",
          .head = "output",
          .layers = "blk.",
          .attention_norm = "attn_norm",
          .q = "attn_q",
          .k = "attn_k",
          .v = "attn_v",
          .qkv = "attn_qkv",
          .q_norm = "attn_q_norm",
          .k_norm = "attn_k_norm",
          .attention_output = "attn_output",
          .attention_output_norm = "post_attention_norm",
          .feed_forward_norm = "ffn_norm",
          .gate = "ffn_gate",
          .up = "ffn_up",
          .gate_up = "ffn_up",
          .down = "ffn_down",
          .feed_forward_output_norm = "post_ffw_norm"};
}

ModuleNames hugging_face_module_names(const Settings& settings, const Nesting& nesting) {
  const std::string root(nesting.decoder);
  return {.embedding = root + "embed_tokens",
          .final_norm = root + "norm",
          .head = std::string(nesting.head),
          .layers = root + "layers.",
          .attention_norm = "input_layernorm",
          .q = "self_attn.q_proj",
          .k = "self_attn.k_proj",
          .v = "self_attn.v_proj",
          .qkv = "self_attn.qkv_proj",
          .q_norm = "self_attn.q_norm",
          .k_norm = "self_attn.k_norm",
          .attention_output = "self_attn.o_proj",
          .attention_output_norm = "post_attention_layernorm",
          .feed_forward_norm = settings.architecture->output_norms ? "pre_feedforward_layernorm"
                                                                   : "post_attention_layernorm",
          .gate = "mlp.gate_proj",
          .up = "mlp.up_proj",
          .gate_up = "mlp.gate_up_proj",
          .down = "mlp.down_proj",
          .feed_forward_output_norm = "post_feedforward_layernorm"};
}

// Parts for pictures, and tables that old versions of transformers saved but no version reads.
bool is_beside_the_decoder(std::string_view name) {
  if (name.starts_with("model.")) name = name.substr(name.find('.') + 1);
  return name.starts_with("vision_tower.") || name.starts_with("multi_modal_projector.") ||
         name.ends_with("rotary_emb.inv_freq");
}

}  // namespace

Weights gguf_weights(const Settings& settings, TensorsByName stored) {
  // The parts for pictures.
  std::erase_if(stored, [](const auto& entry) {
    return entry.first.starts_with("v.") || entry.first.starts_with("mm.");
  });
  return ModuleFinder(settings, std::move(stored), gguf_module_names()).take_all();
}

bool has_twin_head(const Settings& settings, const Weights& weights) {
  return settings.tied && !weights.is_tied &&
         are_twins(weights.embedding.weight, weights.head.weight);
}

TensorsByName with_gguf_names(const Weights& weights) {
  const ModuleNames names = gguf_module_names();
  TensorsByName tensors;
  std::string prefix;
  const auto add = [&](std::string_view name, const Module& module) {
    if (module) tensors[fmt::format("{}{}.weight", prefix, name)] = module.weight;
    if (module.bias.data) tensors[fmt::format("{}{}.bias", prefix, name)] = module.bias;
  };
  add(names.embedding, weights.embedding);
  add(names.final_norm, weights.final_norm);
  if (!weights.is_tied) add(names.head, weights.head);
  for (size_t i = 0; i < weights.layers.size(); ++i) {
    const LayerWeights& layer = weights.layers[i];
    prefix = fmt::format("{}{}.", names.layers, i);
    if (layer.qkv.size() == 1) {
      add(names.qkv, layer.qkv[0]);
    } else {
      add(names.q, layer.qkv[0]);
      add(names.k, layer.qkv[1]);
      add(names.v, layer.qkv[2]);
    }
    if (layer.gate_up.size() == 1) {
      add(names.gate_up, layer.gate_up[0]);
    } else {
      add(names.gate, layer.gate_up[0]);
      add(names.up, layer.gate_up[1]);
    }
    add(names.attention_norm, layer.attention_norm);
    add(names.q_norm, layer.q_norm);
    add(names.k_norm, layer.k_norm);
    add(names.attention_output, layer.attention_output);
    add(names.attention_output_norm, layer.attention_output_norm);
    add(names.feed_forward_norm, layer.feed_forward_norm);
    add(names.down, layer.down);
    add(names.feed_forward_output_norm, layer.feed_forward_output_norm);
  }
  return tensors;
}

Weights hugging_face_weights(const Settings& settings, TensorsByName stored) {
  std::erase_if(stored, [](const auto& entry) { return is_beside_the_decoder(entry.first); });
  const Nesting* found = std::ranges::find_if(kNestings, [&](const Nesting& nesting) {
    return stored.contains(fmt::format("{}norm.weight", nesting.decoder));
  });
  const Nesting& nesting = found != std::end(kNestings) ? *found : kNestings[0];
  Weights weights =
      ModuleFinder(settings, std::move(stored), hugging_face_module_names(settings, nesting))
          .take_all();
  weights.is_nested = nesting.decoder.find("language_model.") != std::string_view::npos;
  return weights;
}

std::vector<LinearGroup> linear_groups(const Settings& settings, Weights& weights) {
  const ModuleNames names = hugging_face_module_names(settings, kNestings[0]);
  const int64_t queries = settings.heads * settings.head_size;
  const int64_t keys = settings.groups * settings.head_size, inner = settings.inner_width;
  std::vector<LinearGroup> groups;
  int64_t index = 0;
  const auto add = [&](std::span<Module> own, std::initializer_list<LinearName> apart,
                       std::string_view fused = {}) {
    LinearGroup& group = groups.emplace_back(LinearGroup{index, own, apart});
    int64_t total = 0;
    for (const LinearName& part : apart) {
      group.rows.push_back(part.rows);
      total += part.rows;
    }
    if (settings.architecture->fused && !fused.empty()) group.names = {{fused, total}};
  };
  for (LayerWeights& layer : weights.layers) {
    add(layer.qkv, {{names.q, queries}, {names.k, keys}, {names.v, keys}}, names.qkv);
    groups.back().paired = settings.interleaved ? queries + keys : 0;
    add({&layer.attention_output, 1}, {{names.attention_output, settings.width}});
    add(layer.gate_up, {{names.gate, inner}, {names.up, inner}}, names.gate_up);
    add({&layer.down, 1}, {{names.down, settings.width}});
    ++index;
  }
  index = -1;
  add({&weights.head, 1}, {{kNestings[0].head, settings.vocabulary}});
  return groups;
}

}  // namespace rabbet::decoder
