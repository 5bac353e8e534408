// FlatBuffers, written by slot number, from the end to the start. Equal objects are written once.
#pragma once

#include "base/new_file.h"
#include "formats/tflite/flat_table.h"

namespace rabbet::tflite {

// A field of a table: a scalar, or an object that has been written. By default it is absent.
struct Field {
  static constexpr int64_t kObject = -1;

  template <class T>
  static Field of(T scalar) {
    return {sizeof(T), static_cast<int64_t>(scalar)};
  }
  // For a slot whose default is 0.
  template <class T>
  static Field unless_zero(T scalar) {
    return scalar == 0 ? Field() : of(scalar);
  }
  // An object in bytes that will follow those of the builder.
  static Field after_end(int64_t offset) { return {kObject, -offset}; }

  int64_t size = 0;
  int64_t value = 0;  // For an object, its distance from the end of the file.
};

constexpr int kMostSlots = 14;
using Fields = std::array<Field, kMostSlots>;

class FlatBuilder {
 public:
  static constexpr size_t kBufferAlignment = 16;

  Field vector(Bytes elements, size_t element_size, size_t alignment = 0);
  Field text(std::string_view text);
  Field integers(std::span<const int64_t> values);  // As int32.
  Field tables(std::span<const Field> tables);
  Field table(const Fields& fields);
  // The fields of another file's table, by the letters of flat_table.h. A slot marked '-' is left
  // to the caller, and one marked '>' refers to its object where it is, in a file that is to
  // follow. Refuses a field beyond the layout, and a vector marked '0' that is not empty.
  Fields copy(const FlatTable& from, std::string_view layout, std::string_view what);

  int64_t size() const { return size_; }
  // Pads to `least` bytes.
  void finish(Field root, std::string_view identifier, NewFile& file, int64_t least = 0);

 private:
  struct Object {
    int64_t place = 0;
    std::string bytes;  // Empty if they are in its key.
  };

  // Pads, so that an object will have an aligned address `head` bytes in. Gives its place.
  int64_t make_room(size_t size, size_t head, size_t alignment);
  // Writes bytes that hold no offsets.
  int64_t plain(std::string bytes, size_t head, size_t alignment);

  std::map<std::string, Object> objects_;  // By what they hold, and a last letter for their kind.
  std::vector<std::string_view> pieces_;   // The last comes first.
  int64_t size_ = 0;
};

}  // namespace rabbet::tflite
