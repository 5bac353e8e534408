// Draws the next token from logits, by the definitions that transformers has.
#pragma once

#include <random>

#include <rabbet/language.hpp>

#include "language/logits.h"

namespace rabbet::language {

// A row of the signature's `sampling` input, by which a device draws. This one is greedy.
struct Sampling {
  float temperature = 0, top_k = 0, top_p = 1, min_p = 0, draw = 0;
};

class Sampler {
 public:
  // Fails if a setting is out of range. The options must outlive it.
  explicit Sampler(const GenerateOptions& options);

  // Both use the same random number until `draw_anew`.
  Sampling for_device() const;
  // Fails if the logits describe no distribution.
  int32_t choose(Logits logits) const;
  void draw_anew();

 private:
  struct Candidate {
    float weight;  // Its probability, over that of the likeliest token.
    int32_t id;
  };

  int32_t choose_among_likeliest(Logits logits, float largest) const;
  void keep_top_p(std::vector<Candidate>& candidates, double total) const;

  const GenerateOptions& options_;
  // The standard fixes this engine's numbers, but not those of its distributions.
  std::mt19937_64 random_;
  double draw_ = 0;  // In [0, 1).
};

}  // namespace rabbet::language
