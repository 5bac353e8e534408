// Writes a GGUF file of version 3, in one part.
#pragma once

#include "formats/gguf/parse.h"
#include "formats/named_tensors.h"

namespace rabbet::gguf {

// The metadata of a file that is to be written. Setting a key replaces its value.
class Keys {
 public:
  Keys() = default;
  // All of a file's, but those that count its parts.
  Keys(const File& file, const Metadata& metadata);

  // Numbers get the types that llama.cpp insists on: uint32 and float32, and int32 in a list.
  void set_integer(const std::string& key, int64_t number);
  void set_real(const std::string& key, double number);
  void set_boolean(const std::string& key, bool value);
  void set_string(const std::string& key, std::string_view text);
  void set_integers(const std::string& key, std::span<const int32_t> numbers);
  void set_reals(const std::string& key, std::span<const float> numbers);
  void set_strings(const std::string& key, std::span<const std::string> texts);

  bool has(const std::string& key) const { return values_.contains(key); }
  // What a file starts with, up to the list of its tensors.
  std::string header(size_t tensors) const;
  // A file that has these and no tensors, to see what readers make of them.
  std::shared_ptr<const File> as_file() const;
  int64_t alignment() const { return alignment_; }

 private:
  std::string& start_value(const std::string& key, ValueType type);
  std::string& start_array(const std::string& key, ValueType type, size_t count);

  std::map<std::string, std::string> values_;  // As they are stored, with their types.
  int64_t alignment_ = kDefaultAlignment;
};

// Only one tensor is loaded at a time.
void write(const std::string& path, const Keys& keys, const TensorsByName& tensors);

}  // namespace rabbet::gguf
