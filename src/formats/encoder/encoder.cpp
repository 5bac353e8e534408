#include "formats/encoder/encoder.h"

#include "formats/decoder/model_folder.h"
#include "formats/encoder/lower.h"

namespace rabbet {
namespace encoder {
namespace {

class EncoderSource : public Source {
 public:
  EncoderSource(Network network, std::vector<std::shared_ptr<const File>> read)
      : network_(std::move(network)) {
    format = "safetensors";
    operators = network_.operators;
    files = std::move(read);
    metadata["architecture"] = network_.architecture->model_type;

    const Dimension batch{.name = "batch_size"}, tokens{.name = "sequence_length"};
    // What `plan` and `bench` take when they are given no shapes.
    const Shape sentence{1, std::min<int64_t>(network_.most_tokens, 16)};
    for (const char* name : {"input_ids", "attention_mask", "token_type_ids"}) {
      inputs.push_back({.name = name,
                        .dtype = DType::i64,
                        .shape = {{batch, tokens}},
                        .stored_shape = sentence});
    }
    if (network_.architecture->token_types != TokenTypes::input) inputs.pop_back();

    TensorInfo& output = outputs.emplace_back(TensorInfo{.dtype = DType::f32});
    output.name = network_.classifier ? "logits" : "last_hidden_state";
    output.shape = network_.classifier
                       ? std::vector<Dimension>{batch, {network_.classifier.weight.shape[0]}}
                       : std::vector<Dimension>{batch, tokens, {network_.words.weight.shape[1]}};
  }

  std::vector<Value> lower(Builder& /*builder*/, std::span<const Value> operands,
                           const Watcher& watch) const override {
    return {lower_network(network_, operands, watch)};
  }

 private:
  Network network_;
};

}  // namespace
}  // namespace encoder

std::shared_ptr<const Source> open_encoder_folder(const std::string& path,
                                                  const SourceOptions& options) {
  const decoder::ModelFolder folder{path};
  const decoder::Config config = folder.config("config.json");
  const encoder::Architecture* architecture =
      encoder::find_architecture(config.string("model_type").value_or(""));
  if (architecture == nullptr) return nullptr;
  NamedTensors stored = folder.safetensors(options.copy_files);
  return std::make_shared<encoder::EncoderSource>(
      encoder::read_network(*architecture, config, stored.tensors), std::move(stored.files));
}

}  // namespace rabbet
