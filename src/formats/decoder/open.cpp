#include "formats/decoder/open.h"

#include "formats/decoder/config_settings.h"
#include "formats/decoder/gguf_settings.h"
#include "formats/decoder/lower.h"
#include "formats/decoder/model_folder.h"
#include "formats/gguf/tensors.h"

namespace rabbet {
namespace decoder {
namespace {

// What the signatures of one model share.
struct Decoder {
  std::string_view format;
  Settings settings;
  Weights weights;
  Dims stop_tokens;
  std::vector<std::shared_ptr<const File>> files;
};

class DecoderSource : public Source {
 public:
  DecoderSource(std::shared_ptr<const Decoder> decoder, const Entrance& entrance)
      : decoder_(std::move(decoder)), entrance_(entrance) {
    format = decoder_->format;
    operators = decoder_->weights.operators;
    files = decoder_->files;
    const Settings& settings = decoder_->settings;
    const LanguageTraits traits{
        .architecture = std::string(settings.architecture->name),
        .vocabulary = settings.vocabulary,
        .trained_context = settings.trained_context,
        .stop_tokens = decoder_->stop_tokens,
        .layers = std::vector(decoder_->weights.layers.size(),
                              CacheShape{settings.groups, settings.head_size})};
    describe_language_model(*this, traits, entrance);
  }

  std::vector<Value> lower(Builder& /*builder*/, std::span<const Value> operands,
                           const Watcher& watch) const override {
    if (!entrance_.cache)
      return lower_whole(decoder_->settings, decoder_->weights, operands[0], watch);
    return lower_feed(decoder_->settings, decoder_->weights, Feed::of(entrance_, operands), watch);
  }

  std::shared_ptr<const Source> entered_by(std::string_view signature) const override {
    return std::make_shared<DecoderSource>(decoder_, entrance_of(signature));
  }

 private:
  std::shared_ptr<const Decoder> decoder_;
  Entrance entrance_;
};

std::shared_ptr<const Source> main_signature_of(Decoder decoder) {
  return std::make_shared<DecoderSource>(std::make_shared<Decoder>(std::move(decoder)), Entrance());
}

}  // namespace
}  // namespace decoder

std::shared_ptr<const Source> open_gguf(const std::shared_ptr<const File>& file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options) {
  const gguf::Header header = gguf::parse(file);
  gguf::expect_first_part(header.metadata);
  // An unknown architecture is the first thing to say, whatever the types of its tensors.
  decoder::architecture_of(header.metadata);
  NamedTensors stored = gguf::read_tensors(file, header, path, options.copy_files);
  const decoder::Settings settings = decoder::read_settings(header.metadata, stored.tensors);
  return decoder::main_signature_of({.format = "gguf",
                                     .settings = settings,
                                     .weights = decoder::gguf_weights(settings, stored.tensors),
                                     .stop_tokens = decoder::stop_tokens_of(header.metadata),
                                     .files = stored.files});
}

std::shared_ptr<const Source> open_hugging_face_folder(const std::string& path,
                                                       const SourceOptions& options) {
  const decoder::ModelFolder folder{path};
  const decoder::Settings settings = decoder::read_settings(folder.config("config.json"));
  const NamedTensors stored = folder.safetensors(options.copy_files);
  return decoder::main_signature_of(
      {.format = "safetensors",
       .settings = settings,
       .weights = decoder::hugging_face_weights(settings, stored.tensors),
       .stop_tokens = folder.stop_tokens(),
       .files = stored.files});
}

}  // namespace rabbet
