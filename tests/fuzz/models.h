// What the fuzzers of models share.
#pragma once

#include <string>

#include "dice.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace rabbet::fuzz {

// Loads, plans and runs. Any end but a result or a rabbet::Error is a finding. Gives libFuzzer's
// verdict: -1 keeps a model that ran out of time from the corpus, where it would take all of ours.
int exercise(const char* data, size_t size);
int exercise_folder(const std::string& path, size_t seed);

// Each changes one thing, and leaves a file that still parses.
void mutate_onnx(std::string& file, Dice& dice);
void mutate_tflite(std::string& file, Dice& dice);
void mutate_gguf(std::string& file, Dice& dice);
void mutate_json(std::string& text, Dice& dice);

// libFuzzer's own change of bytes.
inline void mutate_bytes(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
}

// The body of a custom mutator: a few changes of structure, or now and then one of bytes.
size_t mutate(char* data, size_t size, size_t most, unsigned seed,
              void (*change)(std::string&, Dice&));

}  // namespace rabbet::fuzz
