#include "formats/tflite/strings.h"

#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {

Constant read_strings(const ModelDef& model, const Type& type, Bytes data) {
  const int64_t size = type.size(), bytes = std::ssize(data);
  if (size == 0) return Constant::of(Tensor(kInterned, type.shape));
  const std::shared_ptr<const std::byte> content = model.file->read(data);
  const auto* characters = reinterpret_cast<const char*>(content.get());
  constexpr int64_t kWord = sizeof(int32_t);
  const auto word = [&](int64_t i) { return load(DType::i32, characters + i * kWord).whole; };
  const int64_t given = bytes < kWord ? 0 : word(0), first = (given + 2) * kWord;
  if (given < size) fail("its buffer gives {} strings for {}", given, text(type));
  if (first > bytes) fail("its buffer of {} bytes is too short for {} strings", bytes, given);
  spend_copied(bytes + size * sizeof(std::string));
  Dims handles;
  Pace pace;
  for (int64_t i = 0; i < size; ++i, pace()) {
    const int64_t start = word(i + 1), end = word(i + 2);
    if (start < first || end < start || end > bytes) {
      fail("string {} lies from byte {} to {}, but its buffer has characters from {} to {}", i,
           start, end, first, bytes);
    }
    handles.push_back(model.strings->intern({characters + start, characters + end}));
  }
  return Constant::of(from_integers(kInterned, type.shape, handles));
}

}  // namespace rabbet::tflite
