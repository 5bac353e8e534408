// What an exporter's folder holds: an ONNX graph, and what each of its inputs and outputs means.
#pragma once

#include "formats/decoder/language_source.h"
#include "formats/onnx/onnx.h"

namespace rabbet::decoder {

struct ExportedInput {
  enum class Role : uint8_t { ids, attention_mask, position_ids, use_cache, past } role;
  size_t cache = 0;  // Of a past: its place among the caches of the feed signatures.
};

struct Export {
  bool takes(ExportedInput::Role role) const;

  std::shared_ptr<const OnnxSource> graph;
  LanguageTraits traits;
  std::vector<ExportedInput> inputs;  // One for each of the graph's.
  // Places among the graph's outputs.
  size_t logits = 0;
  std::vector<size_t> presents;
};

Export read_export(const std::string& path, const SourceOptions& options);

}  // namespace rabbet::decoder
