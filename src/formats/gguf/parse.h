// The start of a GGUF file: its metadata, and where its tensors lie.
#pragma once

#include <map>
#include <optional>

#include "base/file.h"
#include "base/shape.h"

namespace rabbet::gguf {

constexpr int64_t kDefaultAlignment = 32;

enum class ValueType : uint8_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

// Views of an array's bytes, which stay in memory for as long as this does.
struct Strings {
  std::vector<std::string_view> items;
  std::shared_ptr<const std::byte> bytes;
};

// Values stay in the file until they are asked for. An absent key gives nothing, or an empty list.
// A value of another kind is an error that names the key.
class Metadata {
 public:
  struct Entry {
    ValueType type;  // For an array, of its items.
    bool is_array;
    size_t count;
    File::Range bytes;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  Metadata(std::shared_ptr<const File> file, Entries entries)
      : file_(std::move(file)), entries_(std::move(entries)) {}

  const Entries& entries() const { return entries_; }
  bool has(std::string_view key) const { return entries_.contains(key); }

  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;

  // A single value counts as a list of one, and booleans as 0 and 1.
  Dims integers(std::string_view key) const;
  std::vector<double> reals(std::string_view key) const;
  Strings strings(std::string_view key) const;

 private:
  bool has_single(std::string_view key) const;

  std::shared_ptr<const File> file_;
  Entries entries_;
};

struct TensorDef {
  std::string name;
  uint32_t type;  // GGML's number for it.
  Shape shape;    // Row-major, which is the reverse of the file's order.
  uint64_t offset;
};

struct Header {
  Metadata metadata;
  std::vector<TensorDef> tensors;
  File::Range data;  // The tensors' offsets count from its start, and have not been checked.
};

// Versions 2 and 3. Of a model in parts, the first part has the metadata.
Header parse(const std::shared_ptr<const File>& file);

}  // namespace rabbet::gguf
