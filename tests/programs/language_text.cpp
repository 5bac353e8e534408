// usage: language_text MODEL
// Prints the text that the settings of language/test_native.py give.
#include <algorithm>
#include <cstdio>

#include <rabbet/language.hpp>

namespace {

void check_predict(const rabbet::LanguageModel& model) {
  rabbet::Sequence fed = model.sequence(), predicting = model.sequence();
  for (const std::vector<int32_t>& ids : {std::vector{5, 6, 7}, std::vector{8}}) {
    const rabbet::Tensor row = fed.feed(ids);
    const std::span<const float> logits = row.as<float>();
    if (predicting.predict(ids) != std::ranges::max_element(logits) - logits.begin()) {
      throw std::runtime_error("predict did not give the likeliest token");
    }
  }
}

rabbet::Generation start(const std::string& path) {
  rabbet::LanguageOptions options;
  options.context = 32;
  const rabbet::LanguageModel model(path, options);
  check_predict(model);
  return model.generate("a b", {.max_tokens = 20,
                                .repetition_penalty = 1.2,
                                .temperature = 0.9,
                                .top_k = 50,
                                .top_p = 0.95,
                                .min_p = 0.01,
                                .seed = 7});
}

}  // namespace

int main(int /*count*/, char** words) try {
  for (const std::string& piece : start(words[1]))
    std::fwrite(piece.data(), 1, piece.size(), stdout);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
