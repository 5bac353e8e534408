// Chooses the next token from a model's logits, by the definitions that transformers has.
#pragma once

#include <random>
#include <unordered_set>

#include <rabbet/language.hpp>

namespace rabbet {

class Sampler {
 public:
  // Fails if a setting is out of range.
  explicit Sampler(const GenerateOptions& options);

  // From now on, the repetition penalty applies to this token.
  void note(int32_t id);
  // It may change the logits. Fails if they describe no distribution.
  int32_t choose(std::span<float> logits);

 private:
  struct Candidate {
    float weight;  // Its probability, over that of the likeliest token.
    int32_t id;
  };

  float top_k_floor(std::span<const float> logits) const;
  void keep_top_p(double total_weight);
  int32_t draw();

  GenerateOptions options_;
  std::unordered_set<int32_t> seen_;
  std::vector<Candidate> candidates_;
  // The standard fixes this engine's numbers, but not those of its distributions.
  std::mt19937_64 random_;
};

}  // namespace rabbet
