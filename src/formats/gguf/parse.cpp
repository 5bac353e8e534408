#include "formats/gguf/parse.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/allowance.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/watch.h"
#include "formats/magic.h"

namespace rabbet::gguf {
namespace {

// The format's own limits.
constexpr size_t kLongestName = 65535;
constexpr uint32_t kMostAxes = 4;
// The header is read through a window of this size, so that none of it stays in memory.
constexpr size_t kWindow = size_t{128} << 10;

// Empty for strings and arrays.
std::optional<DType> number_type(ValueType type) {
  switch (type) {
    case ValueType::u8:
      return DType::u8;
    case ValueType::i8:
      return DType::i8;
    case ValueType::u16:
      return DType::u16;
    case ValueType::i16:
      return DType::i16;
    case ValueType::u32:
      return DType::u32;
    case ValueType::i32:
      return DType::i32;
    case ValueType::u64:
      return DType::u64;
    case ValueType::i64:
      return DType::i64;
    case ValueType::f32:
      return DType::f32;
    case ValueType::f64:
      return DType::f64;
    case ValueType::boolean:
      return DType::u8;
    case ValueType::string:
    case ValueType::array:
      break;
  }
  return std::nullopt;
}

class Cursor {
 public:
  explicit Cursor(const File& file) : file_(file), rest_(file.bytes()) {}

  File::Range rest() const { return rest_; }

  void skip(uint64_t count, size_t size_each = 1) {
    if (count > rest_.size() / size_each) {
      fail("the file ends within its GGUF header, after {} bytes", file_.bytes().size());
    }
    rest_ = rest_.subspan(count * size_each);
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof(T)), sizeof(T));
    return value;
  }

  std::string name() {
    const auto size = number<uint64_t>();
    if (size > kLongestName) fail("a name in the GGUF header has {} bytes", size);
    return {reinterpret_cast<const char*>(take(size)), size};
  }

  ValueType value_type() {
    const auto type = number<uint32_t>();
    if (type > static_cast<uint32_t>(ValueType::f64)) fail("unknown GGUF value type {}", type);
    return static_cast<ValueType>(type);
  }

  void skip_values(ValueType type, uint64_t count, int64_t depth = 1) {
    if (const auto dtype = number_type(type)) return skip(count, size_of(*dtype));
    check_nesting(depth);
    for (uint64_t i = 0; i < count; ++i) {
      pace_();
      if (type == ValueType::string) {
        skip(number<uint64_t>());
      } else {
        const ValueType items = value_type();
        skip_values(items, number<uint64_t>(), depth + 1);
      }
    }
  }

 private:
  const std::byte* take(size_t size) {
    const File::Range from = rest_;
    skip(size);
    if (!loaded_ || from.data() + size > window_.data() + window_.size()) {
      window_ = from.first(std::min(kWindow, from.size()));
      loaded_ = file_.read(window_);
    }
    return loaded_.get() + (from.data() - window_.data());
  }

  const File& file_;
  File::Range rest_, window_;
  std::shared_ptr<const std::byte> loaded_;
  Pace pace_;
};

void check_version(uint32_t version) {
  if (version == 2 || version == 3) return;
  constexpr uint32_t kLowHalf = 0xffff;
  if (version != 0 && (version & kLowHalf) == 0) refuse("big-endian GGUF files are not supported");
  refuse("GGUF version {} is not supported; versions 2 and 3 are", version);
}

Metadata::Entry read_entry(Cursor& cursor) {
  Metadata::Entry entry{.type = cursor.value_type(), .count = 1};
  entry.is_array = entry.type == ValueType::array;
  if (entry.is_array) {
    entry.type = cursor.value_type();
    entry.count = cursor.number<uint64_t>();
  }
  const std::byte* first = cursor.rest().data();
  cursor.skip_values(entry.type, entry.count);
  entry.bytes = {first, cursor.rest().data()};
  return entry;
}

TensorDef read_tensor_def(Cursor& cursor) {
  TensorDef tensor{.name = cursor.name()};
  const auto rank = cursor.number<uint32_t>();
  if (rank > kMostAxes) fail("tensor '{}' has {} axes", tensor.name, rank);
  for (uint32_t axis = 0; axis < rank; ++axis) {
    const auto extent = cursor.number<int64_t>();
    if (extent < 0) fail("tensor '{}' has an extent of {}", tensor.name, extent);
    tensor.shape.insert(tensor.shape.begin(), extent);
  }
  tensor.type = cursor.number<uint32_t>();
  tensor.offset = cursor.number<uint64_t>();
  return tensor;
}

// Calls `visit` with each number of an entry.
template <class Visit>
void for_numbers(const File& file, const Metadata::Entry& entry, DType dtype, const Visit& visit) {
  const auto bytes = file.read(entry.bytes);
  for (size_t i = 0; i < entry.count; ++i) visit(load(dtype, bytes.get() + i * size_of(dtype)));
}

}  // namespace

bool Metadata::has_single(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  if (found->second.is_array) refuse("key '{}': expected one value, found an array", key);
  return true;
}

std::optional<int64_t> Metadata::integer(std::string_view key) const {
  return has_single(key) ? std::optional(integers(key)[0]) : std::nullopt;
}

std::optional<double> Metadata::real(std::string_view key) const {
  return has_single(key) ? std::optional(reals(key)[0]) : std::nullopt;
}

std::optional<bool> Metadata::boolean(std::string_view key) const {
  return has_single(key) ? std::optional(integers(key)[0] != 0) : std::nullopt;
}

std::optional<std::string> Metadata::string(std::string_view key) const {
  return has_single(key) ? std::optional(std::string(strings(key).items[0])) : std::nullopt;
}

Dims Metadata::integers(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.count == 0) return {};
  const auto dtype = number_type(found->second.type);
  if (!dtype || is_float(*dtype)) fail("key '{}' must hold whole numbers", key);
  Dims numbers;
  numbers.reserve(found->second.count);
  for_numbers(*file_, found->second, *dtype, [&](Scalar number) {
    if (*dtype == DType::u64 && number.whole < 0) fail("key '{}' is too large", key);
    numbers.push_back(number.whole);
  });
  return numbers;
}

std::vector<double> Metadata::reals(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.count == 0) return {};
  const auto dtype = number_type(found->second.type);
  if (!dtype) fail("key '{}' must hold numbers", key);
  std::vector<double> numbers;
  numbers.reserve(found->second.count);
  for_numbers(*file_, found->second, *dtype,
              [&](Scalar number) { numbers.push_back(rabbet::real(number, *dtype)); });
  return numbers;
}

Strings Metadata::strings(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.count == 0) return {};
  const Entry& entry = found->second;
  if (entry.type != ValueType::string) fail("key '{}' must hold text", key);
  Strings list{.bytes = file_->read(entry.bytes)};
  list.items.reserve(entry.count);
  std::string_view rest(reinterpret_cast<const char*>(list.bytes.get()), entry.bytes.size());
  while (rest.size() >= sizeof(uint64_t)) {
    uint64_t size = 0;
    std::memcpy(&size, rest.data(), sizeof size);
    rest.remove_prefix(sizeof size);
    rest.remove_prefix(list.items.emplace_back(rest.substr(0, size)).size());
  }
  return list;
}

Header parse(const std::shared_ptr<const File>& file) {
  if (!is_gguf(file->head())) fail("expected a GGUF file");
  Cursor cursor(*file);
  cursor.skip(sizeof(uint32_t));
  check_version(cursor.number<uint32_t>());
  const auto tensor_count = cursor.number<uint64_t>();
  const auto entry_count = cursor.number<uint64_t>();

  Metadata::Entries entries;
  for (uint64_t i = 0; i < entry_count; ++i) {
    const std::string key = cursor.name();
    spend_copied(sizeof(Metadata::Entries::value_type) + key.size());
    if (!entries.emplace(key, read_entry(cursor)).second) fail("key '{}' appears twice", key);
  }
  Header header{Metadata(file, std::move(entries))};
  for (uint64_t i = 0; i < tensor_count; ++i) {
    spend_copied(sizeof(TensorDef) +
                 header.tensors.emplace_back(read_tensor_def(cursor)).name.size());
  }

  const int64_t alignment =
      header.metadata.integer("general.alignment").value_or(kDefaultAlignment);
  if (alignment < 1 || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
    fail("key 'general.alignment' must be a power of two, not {}", alignment);
  }
  // A file without tensors need not be padded.
  const File::Range all = file->bytes();
  const size_t start = round_up(cursor.rest().data() - all.data(), alignment);
  header.data = all.subspan(std::min(start, all.size()));
  return header;
}

}  // namespace rabbet::gguf
