#include "formats/decoder/decoder.h"

#include "formats/decoder/decoder_tuning.h"
#include "formats/decoder/lower.h"

namespace rabbet::decoder {
namespace {

class DecoderSource : public Source {
 public:
  DecoderSource(std::shared_ptr<const Decoder> decoder, const Entrance& entrance)
      : decoder_(std::move(decoder)), entrance_(entrance) {
    format = decoder_->folder ? "safetensors" : "gguf";
    operators = decoder_->weights.operators;
    files = decoder_->stored.files;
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
    const Settings& settings = decoder_->settings;
    const Weights& weights = decoder_->weights;
    if (entrance_.cache) return lower_feed(settings, weights, Feed::of(entrance_, operands), watch);
    return lower_whole(settings, weights, operands[0], watch);
  }

  std::shared_ptr<const Source> entered_by(std::string_view signature) const override {
    return std::make_shared<DecoderSource>(decoder_, entrance_of(signature));
  }

  std::unique_ptr<Tuning> tuning() const override { return tuning_of(*decoder_); }

 private:
  std::shared_ptr<const Decoder> decoder_;
  Entrance entrance_;
};

}  // namespace

std::shared_ptr<const Source> main_signature_of(Decoder decoder) {
  return std::make_shared<DecoderSource>(std::make_shared<Decoder>(std::move(decoder)), Entrance());
}

}  // namespace rabbet::decoder
