// The tokens that a language model is calibrated and measured on.
#pragma once

#include "tune/language/float_model.h"
#include "tune/workshop.h"

namespace rabbet::tune {

// Tokens that a model reads from its start. They begin with the tokenizer's prefix.
using TokenWindow = std::vector<int32_t>;

struct TokenWindows {
  std::vector<TokenWindow> calibration, held_out;
  // A long text may be in both kinds of window.
  int64_t texts = 0, calibration_texts = 0, held_out_texts = 0;
};

// The most tokens in a window.
int64_t window_length(const FloatModel& model);

// Joins the options' texts and cuts them into windows, of which it keeps a bounded, even draw.
TokenWindows read_windows(Workshop& workshop, const FloatModel& model);

// Makes each window `length` tokens long with text that the model at `path` generates. An empty one
// starts at a random token.
void continue_windows(Workshop& workshop, const FloatModel& model, const std::string& path,
                      std::span<TokenWindow> windows, int64_t length);

}  // namespace rabbet::tune
