// Language models: tokens in and logits out, or text in and text out. A build with RABBET_LANGUAGE
// off has none of this.
#pragma once

#include <iterator>

#include <rabbet/rabbet.hpp>

namespace rabbet {

/// Of the inherited options, `memory_limit` also covers one sequence's full cache, or a batch's,
/// `timeout` is for one feed, and `signature` and `extra_outputs` must stay empty.
struct LanguageOptions : Options {
  /// The most tokens that a sequence can hold.
  int64_t context = 4096;
  /// The type of the keys and values that a sequence keeps: f16 or f32.
  DType cache = DType::f16;
  /// The folder of a LoRA adapter in PEFT's form, or empty. An ONNX folder takes none.
  std::string adapter;
  /// "int4" or "int8" quantizes float matrices as they are loaded. Not for an ONNX folder.
  std::string weights;
};

/// How text is generated. The rules apply in this order: `logit_bias`, the repetition penalty and
/// the other two, `allowed`, `temperature`, `top_k`, `top_p`, `min_p`.
struct GenerateOptions {
  /// Without a value, the text goes on until it ends or the context is full.
  std::optional<int64_t> max_tokens = 128;
  /// Divides the positive logits of the tokens so far, the prompt's too, and multiplies the others.
  double repetition_penalty = 1;
  /// Divides the logits. 0 takes the likeliest token.
  double temperature = 0;
  /// Keeps so many of the likeliest tokens, and those that tie with the last. 0 keeps all.
  int64_t top_k = 0;
  /// Keeps the fewest likeliest tokens whose probabilities add up to this.
  double top_p = 1;
  /// Keeps the tokens that have at least this share of the likeliest one's probability.
  double min_p = 0;
  /// Without a value, each generation draws other numbers.
  std::optional<uint64_t> seed;
  /// Tokens that end the text, beside those that the model's files name.
  std::vector<int32_t> stop_tokens;
  /// Strings that end the text. They are no part of it.
  std::vector<std::string> stop;
  /// Reads control tokens in a prompt's text as such.
  bool special = false;
  /// Is taken from the logit of each token that has been generated.
  double presence_penalty = 0;
  /// The same, once for each time.
  double frequency_penalty = 0;
  /// Is added to these tokens' logits. It may be minus infinity.
  std::map<int32_t, double> logit_bias;
  /// With a value, Generation::logprobs has each token, and so many alternatives.
  std::optional<int64_t> logprobs;
  /// Gives the tokens that may come next, as bit id % 8 of byte id / 8. It is called once before
  /// each choice, with the token chosen before. What it throws ends this generation alone.
  std::function<std::vector<uint8_t>(std::optional<int32_t> last_token)> allowed;
};

/// Natural logarithms of probabilities, from the model's own logits, before any rule.
struct TokenLogprobs {
  int32_t id = 0;
  double logprob = 0;
  /// The likeliest tokens in its place, the likeliest first. It may be among them.
  std::vector<std::pair<int32_t, double>> alternatives;
};

class Sequence;
class Batch;
class Generation;

/// Whether a LanguageModel can be loaded from the same files.
RABBET_EXPORT bool is_language_model(const Model& model);

/// A loaded language model. Copies share it, and every method is safe from many threads.
class RABBET_EXPORT LanguageModel {
 public:
  /// The work for one token as an ordinary model with its inputs, for the reports of Model.
  struct DecodingStep {
    Model model;
    Tensors inputs;
  };
  /// The offsets of a text's first byte, and of the one after its last.
  using TextRange = std::pair<size_t, size_t>;

  /// A GGUF file, a Hugging Face folder, or an ONNX folder from onnxruntime-genai or optimum. One
  /// without a tokenizer loads too; then only the calls that take or give text fail.
  explicit LanguageModel(const std::string& path, const LanguageOptions& options = {});

  /// The number of logits for a token.
  int64_t vocabulary() const;
  int64_t context() const;
  /// Of one sequence that is full. It takes this memory as it fills.
  int64_t cache_bytes() const;
  const std::map<std::string, std::string>& metadata() const;
  /// Those that the files name as ending a text or a turn.
  const std::vector<int32_t>& stop_tokens() const;

  /// Adds nothing. Without `special`, what spells a control token stays text.
  std::vector<int32_t> encode(std::string_view text, bool special = false) const;
  /// The tokens that `generate` makes of a text.
  std::vector<int32_t> encode_prompt(std::string_view text, bool special = false) const;
  /// As `encode` with `special`, but no byte of the `plain` ranges becomes part of a control token.
  /// They are in order, and neither overlap nor cut a character.
  std::vector<int32_t> encode_around(std::string_view text, std::span<const TextRange> plain) const;
  /// Control tokens are spelled out, and bytes that are no UTF-8 become U+FFFD.
  std::string decode(std::span<const int32_t> ids) const;
  /// What the token adds to a text, which may be a part of a character. Padding adds nothing.
  std::string token_bytes(int32_t id) const;
  /// Those that a text gives only with `special`.
  std::vector<int32_t> control_tokens() const;
  /// The Jinja source of "chat_template" and "chat_template.NAME", and the tokens that these know
  /// by name, such as "bos_token", as far as the files have them.
  const std::map<std::string, std::string>& chat_settings() const;

  /// A new, empty one.
  Sequence sequence() const;
  /// Places for so many generations at a time, each with a cache of `context` tokens.
  Batch batch(int64_t size) const;
  /// Puts in front of the text what the files ask for, such as a BOS token, unless it is there.
  Generation generate(std::string_view prompt, const GenerateOptions& options = {}) const;
  /// Takes the ids as they are.
  Generation generate(std::span<const int32_t> prompt, const GenerateOptions& options = {}) const;

  /// For the token at this position, after a new cache, which lies where a sequence's would.
  DecodingStep decoding_step(int64_t position = 0) const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// Tokens that a model has read, held as their keys and values. It keeps its model alive. Different
/// sequences may run on different threads; each takes one call at a time, and fails a second.
class RABBET_EXPORT Sequence {
 public:
  Sequence(Sequence&&) noexcept;
  Sequence& operator=(Sequence&&) noexcept;
  ~Sequence();

  /// Appends the tokens. Gives the float32 logits after the last one, [vocabulary], or with
  /// `all_logits` after each, [ids.size(), vocabulary]. If it fails, the sequence stays as it was.
  Tensor feed(std::span<const int32_t> ids, bool all_logits = false);
  /// As `feed`, but gives only the likeliest next token, so that a GPU keeps the logits to itself.
  /// That is -1 if a logit is NaN, or the largest is infinite.
  int32_t predict(std::span<const int32_t> ids);
  /// Forgets what came after the first `length` tokens.
  void truncate(int64_t length);
  /// The number of tokens. Safe from any thread.
  int64_t size() const noexcept;
  /// Makes the feed in progress, if any, fail soon. Safe from any thread and from a signal handler.
  void cancel() noexcept;

 private:
  friend class LanguageModel;
  struct Impl;
  explicit Sequence(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// Generations that share each pass over the weights, and the starts of their prompts. Copies share
/// it. It takes one call at a time, `Generation::next` included, and fails a second.
class RABBET_EXPORT Batch {
 public:
  /// These two are safe from any thread. A place is free once its generation has ended, was
  /// cancelled or is destroyed.
  int64_t size() const noexcept;
  int64_t free() const noexcept;

  /// As LanguageModel's. It takes a free place, or fails, and runs no pass.
  Generation generate(std::string_view prompt, const GenerateOptions& options = {});
  Generation generate(std::span<const int32_t> prompt, const GenerateOptions& options = {});
  /// Runs passes, one at least, until `seconds` have gone by or a generation has ended. With none
  /// running it does nothing. A pass that fails leaves all as they were.
  void advance(double seconds = 0);

 private:
  friend class LanguageModel;
  struct Impl;
  explicit Batch(std::shared_ptr<Impl> impl);
  std::shared_ptr<Impl> impl_;
};

/// A text that is made as its pieces are asked for: `for (const std::string& piece : generation)`.
/// It keeps its model and its batch alive.
class RABBET_EXPORT Generation {
 public:
  enum class StopReason : uint8_t { none, max_tokens, stop_token, stop_string };

  struct Iterator {
    const std::string& operator*() const { return *piece; }
    void operator++() { piece = generation->next(); }
    bool operator==(std::default_sentinel_t /*end*/) const { return !piece; }

    Generation* generation;
    std::optional<std::string> piece;
  };

  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// One or more whole UTF-8 characters, or nothing once the text has ended. If the context fills
  /// first, it gives the text so far and then fails. It advances the batch until it has a piece.
  std::optional<std::string> next();
  Iterator begin() { return {this, next()}; }
  static std::default_sentinel_t end() { return {}; }

  // These are safe from any thread.

  /// The text that has come and was not yet given, with no work on the model. If there is none and
  /// the generation has failed, it throws that failure.
  std::string take();
  /// `none` until the text has ended.
  StopReason stop_reason() const noexcept;
  /// The prompt's tokens, with those that were put in front.
  int64_t prompt_size() const noexcept;
  /// Those of them that were not computed again. It may grow until the prompt's turn comes.
  int64_t cached_size() const noexcept;
  /// Those that were generated so far. A stop token is not among them.
  std::vector<int32_t> tokens() const;
  /// For the tokens from `start` on. Empty without the option `logprobs`.
  std::vector<TokenLogprobs> logprobs(int64_t start = 0) const;
  /// Ends the text as a failure, unless it has ended. Also safe from a signal handler.
  void cancel() noexcept;

 private:
  friend class Batch;
  struct Impl;
  explicit Generation(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// Such as "max_tokens".
RABBET_EXPORT std::string_view name_of(Generation::StopReason reason);

}  // namespace rabbet
