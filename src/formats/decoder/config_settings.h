// A decoder's settings from config.json, as transformers reads it.
#pragma once

#include "formats/decoder/config.h"
#include "formats/decoder/settings.h"

namespace rabbet::decoder {

Settings read_settings(const Config& file);
// By transformers' name for it.
Opcode activation_named(std::string_view name);

}  // namespace rabbet::decoder
