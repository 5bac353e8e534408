// GGUF models.
#include "models.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return rabbet::fuzz::exercise(data, size);
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  return rabbet::fuzz::mutate(data, size, most, seed, rabbet::fuzz::mutate_gguf);
}
