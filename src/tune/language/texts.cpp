#include "tune/language/texts.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "language/model.h"

namespace rabbet::tune {
namespace {

constexpr int64_t kLongestWindow = 256, kShortestWindow = 16;
constexpr size_t kKeptWindows = 72, kHeldOutWindows = 8;
// With few windows, one of so many is held out. Little text is first cut into twice as many.
constexpr size_t kHeldOutPeriod = 4;
// So many texts are generated side by side.
constexpr size_t kTextsAtOnce = 32;

class WindowDrawer {
 public:
  explicit WindowDrawer(const FloatModel& model)
      : prefix_(model.tokenizer->prompt_prefix()),
        gap_(model.tokenizer->encode("\n", /*special=*/false)),
        room_(window_length(model) - std::ssize(prefix_)) {}

  int64_t texts() const { return texts_; }
  void add_text(std::span<const int32_t> ids) {
    if (!ids.empty() && !open_.empty()) add(gap_);
    add(ids);
    ++texts_;
  }

  TokenWindows finish() {
    if (std::ssize(open_) >= (kept_.empty() ? 1 : kShortestWindow)) close();
    if (kept_.empty()) fail(Error::Kind::argument, "the data holds no tokens");
    while (kept_.size() < 2 * kHeldOutPeriod && halve_longest()) continue;
    const size_t count = kept_.size();
    const size_t held = std::min({kHeldOutWindows, count / kHeldOutPeriod + 1, count - 1});
    TokenWindows windows{.texts = texts_};
    std::set<int64_t> calibration_texts, held_out_texts;
    for (size_t i = 0; i < count; ++i) {
      const bool is_held = (i + 1) * held / count > i * held / count;
      TokenWindow window(prefix_.begin(), prefix_.end());
      for (const Token& token : kept_[i]) {
        window.push_back(token.id);
        (is_held ? held_out_texts : calibration_texts).insert(token.text);
      }
      (is_held ? windows.held_out : windows.calibration).push_back(std::move(window));
    }
    windows.calibration_texts = std::ssize(calibration_texts);
    windows.held_out_texts = std::ssize(held_out_texts);
    return windows;
  }

 private:
  struct Token {
    int32_t id;
    int64_t text;
  };
  using Tokens = std::vector<Token>;

  void add(std::span<const int32_t> ids) {
    for (const int32_t id : ids) {
      open_.push_back({id, texts_});
      if (std::ssize(open_) == room_) close();
    }
  }

  // Reservoir sampling.
  void close() {
    if (kept_.size() < kKeptWindows) {
      kept_.push_back(open_);
    } else if (const size_t place = mix(0, closed_) % (closed_ + 1); place < kKeptWindows) {
      kept_[place] = open_;
    }
    ++closed_;
    open_.clear();
  }

  bool halve_longest() {
    const auto longest = std::ranges::max_element(kept_, {}, &Tokens::size);
    const int64_t half = std::ssize(*longest) / 2;
    if (half < kShortestWindow) return false;
    Tokens second(longest->begin() + half, longest->end());
    longest->resize(half);
    kept_.push_back(std::move(second));
    return true;
  }

  std::span<const int32_t> prefix_;
  std::vector<int32_t> gap_;  // Between two texts in one window.
  int64_t room_, texts_ = 0, closed_ = 0;
  Tokens open_;
  std::vector<Tokens> kept_;
};

}  // namespace

int64_t window_length(const FloatModel& model) {
  return std::clamp(model.settings.trained_context, kShortestWindow, kLongestWindow);
}

TokenWindows read_windows(Workshop& workshop, const FloatModel& model) {
  if (!model.tokenizer) fail(Error::Kind::argument, "the model has no tokenizer to read data with");
  WindowDrawer drawer(model);
  while (const auto sample = workshop.options().data()) {
    workshop.show("reading texts", drawer.texts(), 0);
    const std::string* text = std::get_if<std::string>(&*sample);
    if (text == nullptr) {
      fail(Error::Kind::argument, "sample {}: a language model's data are texts, not tensors",
           drawer.texts());
    }
    // Text that a chat template has made has control tokens.
    const std::vector<int32_t> ids = model.tokenizer->encode(*text, /*special=*/true);
    check_ids(ids, model.settings.vocabulary);
    drawer.add_text(ids);
  }
  return drawer.finish();
}

void continue_windows(Workshop& workshop, const FloatModel& model, const std::string& path,
                      std::span<TokenWindow> windows, int64_t length) {
  const Tokenizer* tokenizer = model.tokenizer.get();
  const int64_t vocabulary = model.settings.vocabulary;
  std::vector<TokenWindow*> short_ones;
  uint64_t random = 0;
  for (TokenWindow& window : windows) {
    size_t start = tokenizer != nullptr ? window.size() : length;
    if (window.empty() && tokenizer != nullptr) {
      window.assign(tokenizer->prompt_prefix().begin(), tokenizer->prompt_prefix().end());
      start = window.size() + 1;
    }
    // Only a model with a tokenizer generates, so another gets nothing but these.
    while (window.size() < start)
      window.push_back(static_cast<int32_t>(mix(0, ++random) % vocabulary));
    if (std::ssize(window) < length) short_ones.push_back(&window);
  }
  if (short_ones.empty()) return;

  const LanguageModel source(path, {workshop.run_options(), length});
  GenerateOptions options{.temperature = 1};
  for (const int32_t token : source.stop_tokens()) {
    if (token < vocabulary) options.logit_bias[token] = -HUGE_VAL;
  }
  const auto size = static_cast<int64_t>(std::min(short_ones.size(), kTextsAtOnce));
  const int64_t total = ceil_div(std::ssize(short_ones), size) * length;
  Batch batch = source.batch(size);
  for (int64_t first = 0; first < std::ssize(short_ones); first += size) {
    std::vector<Generation> texts;
    for (int64_t i = first; i < std::min(first + size, std::ssize(short_ones)); ++i) {
      options.max_tokens = length - std::ssize(*short_ones[i]);
      options.seed = i;
      texts.push_back(batch.generate(*short_ones[i], options));
    }
    for (int64_t pass = 0; batch.free() < size; ++pass) {
      workshop.show("generating text", first / size * length + std::min(pass, length - 1), total);
      batch.advance();
    }
    for (TokenWindow** window = &short_ones[first]; Generation& text : texts) {
      while (text.next()) continue;  // It throws what has ended the text, if that was a failure.
      std::ranges::copy(text.tokens(), std::back_inserter(**window++));
    }
  }
  workshop.show("generating text", total, total);
}

}  // namespace rabbet::tune
