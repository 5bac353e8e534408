#include "formats/encoder/encoder.h"

#include "formats/encoder/encoder_tuning.h"
#include "formats/encoder/lower.h"

namespace rabbet {
namespace encoder {
namespace {

class EncoderSource : public Source {
 public:
  explicit EncoderSource(Encoder encoder) : encoder_(std::move(encoder)) {
    const Network& network = encoder_.network;
    format = "safetensors";
    operators = network.operators;
    files = encoder_.stored.files;
    metadata["architecture"] = network.architecture->model_type;

    const Dimension batch{.name = "batch_size"}, tokens{.name = "sequence_length"};
    // What `plan` and `bench` take when they are given no shapes.
    const Shape sentence{1, std::min<int64_t>(network.most_tokens, 16)};
    for (const char* name : {"input_ids", "attention_mask", "token_type_ids"}) {
      inputs.push_back({.name = name,
                        .dtype = DType::i64,
                        .shape = {{batch, tokens}},
                        .stored_shape = sentence});
    }
    if (network.architecture->token_types != TokenTypes::input) inputs.pop_back();

    TensorInfo& output = outputs.emplace_back(TensorInfo{.dtype = DType::f32});
    output.name = network.classifier ? "logits" : "last_hidden_state";
    output.shape = network.classifier
                       ? std::vector<Dimension>{batch, {network.classifier.weight.shape[0]}}
                       : std::vector<Dimension>{batch, tokens, {network.words.weight.shape[1]}};
  }

  std::vector<Value> lower(Builder& /*builder*/, std::span<const Value> operands,
                           const Watcher& watch) const override {
    return {lower_network(encoder_.network, operands, watch)};
  }

  std::unique_ptr<Tuning> tuning() const override { return tuning_of(encoder_); }

 private:
  Encoder encoder_;
};

}  // namespace

std::shared_ptr<const Source> source_of(Encoder encoder) {
  return std::make_shared<EncoderSource>(std::move(encoder));
}

}  // namespace encoder

std::shared_ptr<const Source> open_encoder_folder(const std::string& path,
                                                  const SourceOptions& options) {
  const decoder::ModelFolder folder{path};
  const decoder::Config config = folder.config("config.json");
  const encoder::Architecture* architecture =
      encoder::find_architecture(config.string("model_type").value_or(""));
  if (architecture == nullptr) return nullptr;
  NamedTensors stored = folder.safetensors(options.copy_files);
  return encoder::source_of({encoder::read_network(*architecture, config, stored.tensors),
                             std::move(stored), folder.absolute()});
}

}  // namespace rabbet
