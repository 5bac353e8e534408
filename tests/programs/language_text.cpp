// usage: language_text MODEL
// Prints the text that the settings of language/test_native.py give.
#include <cstdio>

#include <rabbet/language.hpp>

namespace {

rabbet::Generation start(const std::string& path) {
  rabbet::LanguageOptions options;
  options.context = 32;
  const rabbet::LanguageModel model(path, options);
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
