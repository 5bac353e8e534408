#include "formats/decoder/to_gguf.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/decoder/gguf_settings.h"
#include "ir/evaluate.h"

namespace rabbet::decoder {
namespace {

void expect_expressible(bool is_so, std::string_view what) {
  if (!is_so) refuse("GGUF cannot express this model's {} so that llama.cpp follows", what);
}

// GGUF's reals are float32.
bool is_near(double a, double b) {
  constexpr double kRounding = 1e-5;
  return std::abs(a - b) <= kRounding * std::abs(a);
}

bool turn_alike(const Rotary& a, const Rotary& b) {
  return std::ranges::equal(a.frequencies, b.frequencies, is_near) &&
         std::ranges::equal(a.long_frequencies, b.long_frequencies, is_near) &&
         is_near(a.amplitude, b.amplitude);
}

StoredTensor float_vector(const std::vector<double>& numbers) {
  const Shape shape{std::ssize(numbers)};
  return {shape, Constant::of(from_reals(DType::f32, shape, numbers))};
}

// llama.cpp takes norms and biases only as float32.
void widen_vector(StoredTensor& vector, double added) {
  if (!vector.data) return;
  std::vector<double> numbers = to_reals(vector.data.load());
  for (double& number : numbers) number += added;
  vector = float_vector(numbers);
}

// The halves of each of the first `heads` heads take turns, so that neighbours turn together.
void interleave_rows(StoredTensor& tensor, int64_t heads, int64_t head_size) {
  if (!tensor.data || heads == 0) return;
  tensor.data = Constant::decoded(tensor.data.type(), [halves = tensor.data, heads, head_size] {
    const Tensor from = halves.load();
    Tensor to(from.dtype(), from.shape());
    const int64_t rows = from.shape()[0];
    const size_t bytes = from.bytes() / rows;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t i = row % head_size;
      const int64_t old = row < heads * head_size ? row - i + i % 2 * head_size / 2 + i / 2 : row;
      std::copy_n(static_cast<const std::byte*>(from.data()) + old * bytes, bytes,
                  static_cast<std::byte*>(to.data()) + row * bytes);
    }
    return to;
  });
}

class GgufConverter {
 public:
  GgufConverter(const Settings& settings, gguf::Keys& keys)
      : settings_(settings),
        architecture_(find_architecture(&Architecture::name, settings.architecture->name)),
        keys_(keys) {}

  TensorsByName convert(Weights weights) {
    if (architecture_.gguf_interleaved) {
      for (LayerWeights& layer : weights.layers) interleave(layer.qkv);
    }
    tensors_ = with_gguf_names(weights);
    for (auto& [name, tensor] : tensors_) {
      const bool lacks_one = settings_.norms_less_one && name.ends_with("norm.weight");
      if (tensor.shape.size() == 1) widen_vector(tensor, lacks_one ? 1 : 0);
    }
    add_sizes();
    add_windows();
    add_rotary();
    check_by_reading();
    return std::move(tensors_);
  }

 private:
  std::string key(std::string_view name) const {
    return fmt::format("{}.{}", architecture_.name, name);
  }
  void set_integer(std::string_view name, int64_t number) { keys_.set_integer(key(name), number); }
  void set_real(std::string_view name, double number) { keys_.set_real(key(name), number); }

  void interleave(std::span<Module> qkv) const {
    int64_t turned = settings_.heads + settings_.groups;
    for (Module& matrix : qkv) {
      const int64_t heads = std::min(turned, matrix.weight.shape[0] / settings_.head_size);
      interleave_rows(matrix.weight, heads, settings_.head_size);
      interleave_rows(matrix.bias, heads, settings_.head_size);
      turned -= heads;
    }
  }

  void add_sizes() {
    keys_.set_string("general.architecture", architecture_.name);
    set_integer("vocab_size", settings_.vocabulary);
    set_integer("block_count", std::ssize(settings_.windowed));
    set_integer("context_length", settings_.trained_context);
    set_integer("embedding_length", settings_.width);
    set_integer("feed_forward_length", settings_.inner_width);
    set_integer("attention.head_count", settings_.heads);
    set_integer("attention.head_count_kv", settings_.groups);
    set_real("attention.layer_norm_rms_epsilon", settings_.epsilon);
    if (settings_.head_size * settings_.heads == settings_.width) return;
    set_integer("attention.key_length", settings_.head_size);
    set_integer("attention.value_length", settings_.head_size);
  }

  void add_windows() {
    const std::vector<bool>& windowed = settings_.windowed;
    if (std::ranges::count(windowed, true) == 0) return;
    if (architecture_.windowed == Windowed::none || architecture_.windowed == Windowed::late) {
      // llama.cpp has no window for these, and one as long as the context hides nothing.
      expect_expressible(settings_.window >= settings_.trained_context, "sliding window");
      has_idle_window_ = true;
      return;
    }
    set_integer("attention.sliding_window", settings_.window);
    if (architecture_.windowed != Windowed::periodic) return;
    set_real("rope.freq_base_swa", settings_.window_rotary.base);
    if (windowed == periodic_windows(std::ssize(windowed), kUsualPeriod)) return;
    set_integer("attention.sliding_window_pattern",
                std::ranges::find(windowed, false) - windowed.begin() + 1);
  }

  void add_rotary() {
    const Rotary& rotary = settings_.rotary;
    const int64_t features = 2 * std::ssize(rotary.frequencies);
    set_real("rope.freq_base", rotary.base);
    set_integer("rope.dimension_count", features);
    const auto divisors_of = [&](const Frequencies& scaled) {
      return slowed(plain_frequencies(rotary.base, features), scaled);
    };
    const auto add_scaling = [&](std::string_view type, double factor) {
      keys_.set_string(key("rope.scaling.type"), type);
      set_real("rope.scaling.factor", factor);
    };
    const std::vector<double> divisors = divisors_of(rotary.frequencies);
    if (rotary.original_context > 0)
      set_integer("rope.scaling.original_context_length", rotary.original_context);
    if (rotary.yarn_factor > 0) {
      add_scaling("yarn", rotary.yarn_factor);
    } else if (!rotary.long_frequencies.empty()) {
      if (architecture_.name != "phi3") return;
      set_real("rope.scaling.attn_factor", rotary.amplitude);
      tensors_["rope_factors_short.weight"] = float_vector(divisors);
      tensors_["rope_factors_long.weight"] = float_vector(divisors_of(rotary.long_frequencies));
    } else if (std::ranges::all_of(divisors, [&](double x) { return is_near(x, divisors[0]); })) {
      if (divisors[0] != 1) add_scaling("linear", divisors[0]);
    } else if (architecture_.name == "llama") {
      tensors_["rope_freqs.weight"] = float_vector(divisors);
    }
  }

  // Only keys that llama.cpp follows are set, so whatever else matters is missed here.
  void check_by_reading() const {
    TensorsByName stored = tensors_;
    const Settings read = read_settings(gguf::parse(keys_.as_file()).metadata, stored);
    expect_expressible(read.activation == settings_.activation, "activation");
    expect_expressible(is_near(read.score_scale, settings_.score_scale), "scale of attention");
    expect_expressible(has_idle_window_ || read.windowed == settings_.windowed, "layer types");
    expect_expressible(
        turn_alike(read.rotary, settings_.rotary) &&
            (read.window == 0 || turn_alike(read.window_rotary, settings_.window_rotary)),
        "rotary scaling");
    expect_expressible(!settings_.output_bias || architecture_.name == "llama", "attention biases");
  }

  const Settings& settings_;
  const Architecture& architecture_;  // The row that a reader of the file will take.
  gguf::Keys& keys_;
  TensorsByName tensors_;
  bool has_idle_window_ = false;
};

}  // namespace

TensorsByName to_gguf(const Settings& settings, Weights weights, gguf::Keys& keys) {
  return GgufConverter(settings, keys).convert(std::move(weights));
}

void add_stop_tokens(const Dims& tokens, int64_t vocabulary, gguf::Keys& keys) {
  Dims known = stop_tokens_of(gguf::parse(keys.as_file()).metadata);
  for (const int64_t token : tokens) {
    if (token < 0 || token >= vocabulary) continue;
    // Without this key, llama.cpp would take some other token.
    const bool needs_eos = !keys.has("tokenizer.ggml.eos_token_id");
    if (!needs_eos && std::ranges::count(known, token) > 0) continue;
    std::string free;
    for (const std::string_view kind : {"eom", "eot", "eos"}) {
      std::string key = fmt::format("tokenizer.ggml.{}_token_id", kind);
      if (!keys.has(key)) free = std::move(key);
    }
    expect_expressible(!free.empty(), "many stop tokens");
    keys.set_integer(free, token);
    known.push_back(token);
  }
}

}  // namespace rabbet::decoder
