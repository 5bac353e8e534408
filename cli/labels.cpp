#include "labels.h"

#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "files.h"
#include "numbers.h"
#include "text.h"

namespace rabbet::cli {
namespace {

constexpr size_t kMostBytes = 16 << 20;

// UTF-16 is known by its byte-order mark. All else must be UTF-8.
std::string read_text(const std::string& path) {
  std::string bytes = read_file(path, kMostBytes), text(2 * bytes.size(), '\0');
  const bool wide = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  const std::unique_ptr<void, decltype(&iconv_close)> converter(
      iconv_open("UTF-8", wide ? "UTF-16" : "UTF-8"), iconv_close);
  char *from = bytes.data(), *to = text.data();
  size_t left = bytes.size(), room = text.size();
  iconv(converter.get(), &from, &left, &to, &room);
  text.resize(text.size() - room);
  if (left > 0 || text.find('\0') != text.npos) {
    stop("{}, line {}: expected UTF-8 text; save the labels in that encoding", path,
         1 + std::count(text.begin(), std::find(text.begin(), text.end(), '\0'), '\n'));
  }
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

// Without the blank lines at the end.
std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    lines.emplace_back(trimmed(text.substr(start, end - start)));
    const size_t feed = text.find_first_not_of('\r', end);
    start = (feed != text.npos && text[feed] == '\n' ? feed : end) + 1;
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

// Such as "7 cock", "7: cock" or "7,cock".
std::map<int64_t, std::string> by_index(std::span<const std::string> lines) {
  std::map<int64_t, std::string> labels;
  for (const std::string_view line : lines) {
    if (line.empty()) continue;
    int64_t index = -1;
    const size_t digits =
        std::from_chars(line.data(), line.data() + line.size(), index).ptr - line.data();
    const size_t label = line.find_first_not_of(" \t:,;.)", digits);
    const bool decimal = label != line.npos && label == digits + 1 && line[digits] == '.' &&
                         line[label] >= '0' && line[label] <= '9';
    if (index < 0 || label == digits || label == line.npos || decimal ||
        !labels.emplace(index, line.substr(label)).second) {
      return {};
    }
  }
  return labels;
}

bool is_background(std::string_view text) {
  const std::string label = lower_case(text);
  return label.find("background") != label.npos || label == "dummy";
}

void softmax(std::vector<double>& scores) {
  const double most = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - most);
  for (double& score : scores) score /= total;
}

}  // namespace

Labels::Labels(const std::string& path)
    : path_(path), lines_(split_lines(read_text(path))), indexed_(by_index(lines_)) {
  if (lines_.empty()) stop("{}: expected a label on each line, found none", path);
}

std::vector<std::string> Labels::for_classes(int64_t classes) const {
  std::vector<std::string> labels = lines_;
  if (!indexed_.empty()) {
    const int64_t first = indexed_.begin()->first, last = indexed_.rbegin()->first;
    const bool from_one = first == 1 && last == classes && std::ssize(indexed_) == classes;
    if (last <= classes) {  // Larger numbers are part of the labels.
      labels.assign(last + 1 - from_one, "");
      for (const auto& [index, label] : indexed_) labels[index - from_one] = label;
    }
  }
  if (std::ssize(labels) != classes) std::erase(labels, "");
  if (std::ssize(labels) == classes + 1 && is_background(labels.front()))
    labels.erase(labels.begin());
  if (std::ssize(labels) != classes) labels.clear();
  return labels;
}

std::vector<Answer> Labels::best(std::span<const Tensor> outputs, std::span<const TensorInfo> infos,
                                 size_t count, Notes& notes) const {
  std::vector<std::string> found;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Shape& shape = outputs[i].shape();
    found.push_back(fmt::format("'{}' {}", infos[i].name, shape_text(shape)));
    const bool one_list = std::count(shape.begin(), shape.end(), 1) + 1 >= std::ssize(shape);
    const std::vector<std::string> labels = for_classes(outputs[i].size());
    if (!one_list || labels.empty()) continue;

    std::vector<double> scores = to_numbers(outputs[i], infos[i].quantization);
    if (std::any_of(scores.begin(), scores.end(), [](double x) { return !(x < INFINITY); })) {
      stop("expected scores in '{}', found NaN or infinity", infos[i].name);
    }
    if (std::any_of(scores.begin(), scores.end(), [](double x) { return x < 0 || x > 1.01; })) {
      notes.add(fmt::format("'{}': scores are the softmax of its values", infos[i].name));
      softmax(scores);
    }
    std::vector<Answer> answers(scores.size());
    for (int64_t c = 0; c < std::ssize(scores); ++c) answers[c] = {c, labels[c], scores[c]};
    std::stable_sort(answers.begin(), answers.end(),
                     [](const auto& a, const auto& b) { return a.score > b.score; });
    answers.resize(std::min(count, answers.size()));
    return answers;
  }
  stop("{} has {} labels, but no output is one list of as many scores: found {}", path_,
       indexed_.empty() ? lines_.size() : indexed_.size(), joined(found));
}

}  // namespace rabbet::cli
