// How files of each format start. Every build knows them, to say which reader it lacks.
#pragma once

#include <span>
#include <string_view>

namespace rabbet {

inline bool has_magic(std::span<const std::byte> bytes, size_t at, std::string_view magic) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return at < text.size() && text.substr(at).starts_with(magic);
}

// Or circle.
inline bool is_tflite(std::span<const std::byte> bytes) {
  return has_magic(bytes, 4, "TFL3") || has_magic(bytes, 4, "CIR0");
}

inline bool is_ort(std::span<const std::byte> bytes) { return has_magic(bytes, 4, "ORTM"); }

inline bool is_gguf(std::span<const std::byte> bytes) { return has_magic(bytes, 0, "GGUF"); }

inline bool is_zip(std::span<const std::byte> bytes) { return has_magic(bytes, 0, "PK\3\4"); }

// A length of less than 4 GiB, and then JSON.
inline bool is_safetensors(std::span<const std::byte> bytes) {
  return has_magic(bytes, 4, {"\0\0\0\0{\"", 6});
}

// Fails if the bytes are what people most often have when they think that they have a model.
void refuse_lookalike(std::span<const std::byte> bytes, std::string_view expected);

}  // namespace rabbet
