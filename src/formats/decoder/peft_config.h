// The settings of a LoRA adapter, in PEFT's adapter_config.json.
#pragma once

#include "formats/decoder/config.h"

namespace rabbet::decoder {

constexpr const char* kAdapterConfigName = "adapter_config.json";

struct LoraSize {
  int64_t rank;
  double scale;
};

// Refuses any setting under which an adapter is more than two matrices and a scale.
void expect_plain_lora(const Config& config);
// For a module, by its whole name.
LoraSize lora_size(const Config& config, const std::string& module);

struct AdaptedModule {
  std::string name;
  std::string kind;  // The end of its name, if all modules that end so are adapted; or empty.
  LoraSize size;
};
// `base` is the model's path, or empty.
std::string lora_config_text(std::span<const AdaptedModule> modules, const std::string& base);

}  // namespace rabbet::decoder
