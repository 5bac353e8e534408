#include "formats/tflite/flat_table.h"

// Without this the headers need the compiled library, for a parser of numbers that is not used.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flatbuffers.h>
#include <flatbuffers/flexbuffers.h>

#include "base/error.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

using flatbuffers::uoffset_t;

const uint8_t* raw(const std::byte* data) { return reinterpret_cast<const uint8_t*>(data); }

// Only weights lie beyond the first 2 GiB of a file.
flatbuffers::Verifier verifier(Bytes file) {
  return {raw(file.data()), std::min<size_t>(file.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1)};
}

void check_verified(bool verified, Bytes file, const std::byte* where, std::string_view what) {
  if (!verified) {
    fail("the file is damaged or cut off: the {} at byte {} does not fit its {} bytes", what,
         where - file.data(), file.size());
  }
}

uint16_t offset_of(const std::byte* table, int slot) {
  return reinterpret_cast<const flatbuffers::Table*>(table)->GetOptionalFieldOffset(
      flatbuffers::FieldIndexToOffset(slot));
}

template <class List>
Tensor list_of(const List& list) {
  spend_copied(list.size() * sizeof(double));
  std::vector<double> reals;
  Dims wholes;
  bool is_real = false;
  for (size_t i = 0; i < list.size(); ++i) {
    if (!list[i].IsNumeric() && !list[i].IsBool()) return {};
    is_real |= list[i].IsFloat();
    reals.push_back(list[i].AsDouble());
    wholes.push_back(list[i].AsInt64());
  }
  const Shape shape{std::ssize(reals)};
  return is_real ? from_reals(DType::f32, shape, reals) : from_integers(DType::i64, shape, wholes);
}

Tensor attribute_of(flexbuffers::Reference value) {
  if (value.IsFloat()) return from_reals(DType::f32, {}, std::array{value.AsDouble()});
  if (value.IsIntOrUint() || value.IsBool()) {
    return from_integers(DType::i64, {}, std::array{value.AsInt64()});
  }
  if (value.IsTypedVector()) return list_of(value.AsTypedVector());
  if (value.IsUntypedVector()) return list_of(value.AsVector());
  if (!value.IsString()) return {};
  const flexbuffers::String text = value.AsString();
  spend_copied(text.size());
  Tensor tensor(DType::u8, {static_cast<int64_t>(text.size())});
  std::copy_n(text.c_str(), text.size(), tensor.as<char>().begin());
  return tensor;
}

}  // namespace

void FlatTable::fetch(int64_t offset, size_t size) const {
  if (offset >= 0 && offset < std::ssize(file_))
    fetch(file_.subspan(offset, std::min(size, file_.size() - offset)));
}

// A table starts with the distance back to its list of fields, which starts with its own size.
FlatTable FlatTable::at(const std::byte* table) const {
  const int64_t start = table - file_.data();
  const auto number = [&]<class T>(int64_t offset, T value) {
    fetch(offset, sizeof value);
    if (offset >= 0 && offset + sizeof value <= file_.size())
      std::memcpy(&value, &file_[offset], sizeof value);
    return value;
  };
  const int64_t fields = start - number(start, flatbuffers::soffset_t{});
  fetch(fields, number(fields, flatbuffers::voffset_t{}));
  check_verified(verifier(file_).VerifyTableStart(raw(table)), file_, table, "table");
  FlatTable found = *this;
  found.table_ = table;
  return found;
}

FlatTable FlatTable::root(const File& file, Bytes buffer) {
  FlatTable start;
  start.source_ = &file;
  start.file_ = buffer;
  start.fetch(0, sizeof(uoffset_t));
  return start.at(start.follow(buffer.data()));
}

int FlatTable::slots() const {
  if (!table_) return 0;
  const uint8_t* vtable = reinterpret_cast<const flatbuffers::Table*>(table_)->GetVTable();
  int count = flatbuffers::ReadScalar<uint16_t>(vtable) / 2 - 2;
  spend_copied(std::max(count, 0));
  while (count > 0 && !offset_of(table_, count - 1)) --count;
  return count;
}

const std::byte* FlatTable::field(int slot, size_t size) const {
  const uint16_t offset = table_ ? offset_of(table_, slot) : 0;
  if (!offset) return nullptr;
  check_verified(verifier(file_).VerifyFieldStruct(raw(table_), offset, size, 1), file_, table_,
                 "table");
  return fetch({table_ + offset, size}).data();
}

const std::byte* FlatTable::follow(const std::byte* offset) const {
  const uoffset_t distance = verifier(file_).VerifyOffset(offset - file_.data());
  check_verified(distance != 0, file_, offset, "offset");
  return offset + distance;
}

Bytes FlatTable::range(int slot, size_t element_size) const {
  const std::byte* offset = field(slot, sizeof(uoffset_t));
  if (!offset) return {};
  const std::byte* vector = follow(offset);
  fetch(vector - file_.data(), sizeof(uoffset_t));
  check_verified(verifier(file_).VerifyVectorOrString(raw(vector), element_size), file_, vector,
                 "vector");
  return {vector + sizeof(uoffset_t), flatbuffers::ReadScalar<uoffset_t>(vector) * element_size};
}

std::string_view FlatTable::text(int slot) const {
  const Bytes data = bytes(slot);
  spend_copied(data.size());
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

FlatTable FlatTable::table(int slot) const {
  const std::byte* offset = field(slot, sizeof(uoffset_t));
  return offset ? at(follow(offset)) : FlatTable();
}

std::vector<FlatTable> FlatTable::tables(int slot) const {
  const Bytes offsets = bytes(slot, sizeof(uoffset_t));
  spend_copied(offsets.size() / sizeof(uoffset_t) * sizeof(FlatTable));
  std::vector<FlatTable> list;
  for (size_t i = 0; i < offsets.size(); i += sizeof(uoffset_t)) {
    list.push_back(at(follow(&offsets[i])));
  }
  return list;
}

Attributes read_attributes(Bytes bytes) {
  spend_copied(bytes.size());
  // The copy is aligned, which the bytes in the file need not be.
  const std::vector<uint8_t> copy(raw(bytes.data()), raw(bytes.data()) + bytes.size());
  std::vector<uint8_t> visited;
  Attributes attributes;
  if (!flexbuffers::VerifyBuffer(copy.data(), copy.size(), &visited)) return attributes;
  const flexbuffers::Map map = flexbuffers::GetRoot(copy).AsMap();
  for (size_t i = 0; i < map.size(); ++i) {
    const std::string_view key = map.Keys()[i].AsKey();
    spend_copied(key.size());
    if (Tensor value = attribute_of(map.Values()[i])) attributes[std::string(key)] = value;
  }
  return attributes;
}

}  // namespace rabbet::tflite
