#include "formats/tflite/write/flat_builder.h"

#include "base/error.h"
#include "base/watch.h"

namespace rabbet::tflite {
namespace {

// The size of an offset, and of a vector's length.
constexpr size_t kWord = sizeof(uint32_t);
constexpr size_t kShort = sizeof(uint16_t);
constexpr char kTableKind = 'T';

void append(std::string& bytes, int64_t value, size_t size) {
  bytes.append(reinterpret_cast<const char*>(&value), size);
}

std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string counted(std::string_view elements, size_t count) {
  std::string bytes;
  bytes.reserve(elements.size() + 2 * kWord);
  append(bytes, static_cast<int64_t>(count), kWord);
  bytes += elements;
  return bytes;
}

}  // namespace

int64_t FlatBuilder::make_room(size_t size, size_t head, size_t alignment) {
  static constexpr char kZeros[kBufferAlignment]{};
  const size_t padding = (head - size - size_) % alignment;
  pieces_.emplace_back(kZeros, padding);
  size_ += static_cast<int64_t>(padding + size);
  if (size_ >= INT32_MAX)
    refuse("the result would pass 2 GiB, which is all that a FlatBuffer holds");
  return size_;
}

int64_t FlatBuilder::plain(std::string bytes, size_t head, size_t alignment) {
  check_watch();
  const size_t size = bytes.size();
  bytes += static_cast<char>(alignment);
  auto& [key, object] = *objects_.try_emplace(std::move(bytes)).first;
  if (object.place == 0) {
    object.place = make_room(size, head, alignment);
    pieces_.emplace_back(key.data(), size);
  }
  return object.place;
}

Field FlatBuilder::vector(Bytes elements, size_t element_size, size_t alignment) {
  return {Field::kObject, plain(counted(as_text(elements), elements.size() / element_size), kWord,
                                std::max({kWord, element_size, alignment}))};
}

Field FlatBuilder::text(std::string_view text) {
  return {Field::kObject, plain(counted(text, text.size()) + '\0', kWord, kWord)};
}

Field FlatBuilder::integers(std::span<const int64_t> values) {
  std::string bytes = counted({}, values.size());
  for (const int64_t value : values) append(bytes, value, kWord);
  return {Field::kObject, plain(std::move(bytes), kWord, kWord)};
}

Field FlatBuilder::tables(std::span<const Field> tables) {
  const int64_t place = make_room(kWord * (1 + tables.size()), 0, kWord);
  std::string& bytes = objects_[fmt::format("{}L", place)].bytes = counted({}, tables.size());
  for (const Field& table : tables) append(bytes, place - std::ssize(bytes) - table.value, kWord);
  pieces_.emplace_back(bytes);
  return {Field::kObject, place};
}

// A table starts with the distance to its list of fields, which has its own size, the table's, and
// the position of each field. The widest fields come first, so all are aligned.
Field FlatBuilder::table(const Fields& fields) {
  const auto width = [](const Field& field) -> size_t {
    return field.size == Field::kObject ? kWord : field.size;
  };
  Object& object = objects_[std::string(as_text(std::as_bytes(std::span(fields)))) + kTableKind];
  if (object.place != 0) return {Field::kObject, object.place};

  std::array<uint16_t, kMostSlots> positions{};
  size_t size = kWord, alignment = kWord, slots = 0;
  for (size_t wanted = sizeof(int64_t); wanted > 0; wanted /= 2) {
    for (size_t slot = 0; slot < fields.size(); ++slot) {
      if (width(fields[slot]) != wanted) continue;
      positions[slot] = size;
      size += wanted;
      alignment = std::max(alignment, wanted);
      slots = std::max(slots, slot + 1);
    }
  }
  std::string list;
  append(list, static_cast<int64_t>(kShort * (2 + slots)), kShort);
  append(list, static_cast<int64_t>(size), kShort);
  for (size_t slot = 0; slot < slots; ++slot) append(list, positions[slot], kShort);
  const int64_t list_place = plain(std::move(list), 0, kShort);

  object.place = make_room(size, kWord, alignment);
  append(object.bytes, list_place - object.place, kWord);
  object.bytes.resize(size);
  for (size_t slot = 0; slot < slots; ++slot) {
    const auto [kind, value] = fields[slot];
    const int64_t stored = kind == Field::kObject ? object.place - positions[slot] - value : value;
    std::memcpy(&object.bytes[positions[slot]], &stored, width(fields[slot]));
  }
  pieces_.emplace_back(object.bytes);
  return {Field::kObject, object.place};
}

Fields FlatBuilder::copy(const FlatTable& from, std::string_view layout, std::string_view what) {
  Fields fields;
  for (int slot = 0, slots = from.slots(); slot < slots; ++slot) {
    if (!from.has(slot)) continue;
    if (slot >= std::ssize(layout) || (layout[slot] == '0' && !from.range(slot).empty()))
      refuse("field {} of {} is not understood, and would be lost", slot, what);
    const char letter = layout[slot];
    if (letter == '>') {
      fields[slot] = Field::after_end(from.offset(slot));
    } else if (letter == scalar_letter(1)) {
      fields[slot] = Field::of(from.scalar<uint8_t>(slot));
    } else if (letter == scalar_letter(kWord)) {
      fields[slot] = Field::of(from.scalar<uint32_t>(slot));
    } else if (letter == scalar_letter(sizeof(int64_t))) {
      fields[slot] = Field::of(from.scalar<int64_t>(slot));
    } else if (letter == vector_letter(1)) {
      fields[slot] = text(as_text(from.bytes(slot)));
    } else if (letter > vector_letter(1)) {
      const size_t size = 1 + letter - vector_letter(1);
      fields[slot] = vector(from.bytes(slot, size), size);
    }
  }
  return fields;
}

void FlatBuilder::finish(Field root, std::string_view identifier, NewFile& file, int64_t least) {
  const size_t size = std::max<int64_t>(kWord + identifier.size(), least - size_);
  std::string head;
  append(head, make_room(size, 0, kBufferAlignment) - root.value, kWord);
  head.append(identifier).resize(size);
  file.write(head);
  for (size_t i = pieces_.size(); i-- > 0;) {
    check_watch();
    file.write(pieces_[i]);
  }
}

}  // namespace rabbet::tflite
