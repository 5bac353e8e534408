#include "formats/gguf/write.h"

#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "base/watch.h"
#include "formats/gguf/tensors.h"

namespace rabbet::gguf {
namespace {

constexpr uint32_t kWrittenVersion = 3;

void append_bytes(std::string& to, const void* bytes, size_t size) {
  to.append(static_cast<const char*>(bytes), size);
}
void append_u32(std::string& to, uint32_t number) { append_bytes(to, &number, sizeof number); }
void append_u64(std::string& to, uint64_t number) { append_bytes(to, &number, sizeof number); }
void append_string(std::string& to, std::string_view text) {
  append_u64(to, text.size());
  to += text;
}

}  // namespace

Keys::Keys(const File& file, const Metadata& metadata)
    : alignment_(metadata.integer("general.alignment").value_or(kDefaultAlignment)) {
  for (const auto& [key, entry] : metadata.entries()) {
    if (key.starts_with("split.")) continue;
    std::string& value =
        entry.is_array ? start_array(key, entry.type, entry.count) : start_value(key, entry.type);
    if (!entry.bytes.empty()) append_bytes(value, file.read(entry.bytes).get(), entry.bytes.size());
  }
}

std::string& Keys::start_value(const std::string& key, ValueType type) {
  std::string& value = values_[key];
  value.clear();
  append_u32(value, static_cast<uint32_t>(type));
  return value;
}

std::string& Keys::start_array(const std::string& key, ValueType type, size_t count) {
  std::string& value = start_value(key, ValueType::array);
  append_u32(value, static_cast<uint32_t>(type));
  append_u64(value, count);
  return value;
}

void Keys::set_integer(const std::string& key, int64_t number) {
  append_u32(start_value(key, ValueType::u32), number);
}

void Keys::set_real(const std::string& key, double number) {
  const auto narrow = static_cast<float>(number);
  append_bytes(start_value(key, ValueType::f32), &narrow, sizeof narrow);
}

void Keys::set_boolean(const std::string& key, bool value) {
  start_value(key, ValueType::boolean) += static_cast<char>(value);
}

void Keys::set_string(const std::string& key, std::string_view text) {
  append_string(start_value(key, ValueType::string), text);
}

void Keys::set_integers(const std::string& key, std::span<const int32_t> numbers) {
  append_bytes(start_array(key, ValueType::i32, numbers.size()), numbers.data(),
               numbers.size_bytes());
}

void Keys::set_reals(const std::string& key, std::span<const float> numbers) {
  append_bytes(start_array(key, ValueType::f32, numbers.size()), numbers.data(),
               numbers.size_bytes());
}

void Keys::set_strings(const std::string& key, std::span<const std::string> texts) {
  std::string& value = start_array(key, ValueType::string, texts.size());
  for (const std::string& text : texts) append_string(value, text);
}

std::string Keys::header(size_t tensors) const {
  std::string bytes = "GGUF";
  append_u32(bytes, kWrittenVersion);
  append_u64(bytes, tensors);
  append_u64(bytes, values_.size());
  for (const auto& [key, value] : values_) {
    append_string(bytes, key);
    bytes += value;
  }
  return bytes;
}

std::shared_ptr<const File> Keys::as_file() const {
  const std::string bytes = header(0);
  return File::copy_of(std::as_bytes(std::span(bytes)));
}

void write(const std::string& path, const Keys& keys, const TensorsByName& tensors) {
  std::string header = keys.header(tensors.size());
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    append_string(header, name);
    append_u32(header, tensor.shape.size());
    for (size_t axis = tensor.shape.size(); axis > 0; --axis)
      append_u64(header, tensor.shape[axis - 1]);
    append_u32(header, type_number(tensor));
    append_u64(header, offset);
    offset += round_up(tensor.data.type().bytes(), keys.alignment());
  }

  const auto check = [&](bool succeeded) {
    if (!succeeded) fail(Error::Kind::file, "cannot write '{}': {}", path, std::strerror(errno));
  };
  std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "wbe"), std::fclose);
  check(file != nullptr);
  const auto put_padded = [&](const void* bytes, size_t size) {
    const auto end = static_cast<int64_t>(size);
    const std::string padding(round_up(end, keys.alignment()) - end, '\0');
    check(size == 0 || std::fwrite(bytes, size, 1, file.get()) == 1);
    check(std::fwrite(padding.data(), 1, padding.size(), file.get()) == padding.size());
  };
  put_padded(header.data(), header.size());
  for (const auto& [name, tensor] : tensors) {
    check_watch();
    const Tensor data = tensor.data.load();
    put_padded(data.data(), data.bytes());
  }
  check(std::fclose(file.release()) == 0);
}

}  // namespace rabbet::gguf
