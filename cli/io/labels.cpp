#include "io/labels.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "io/read.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// So that a wrong file, or a stream with no end, does not fill the memory.
constexpr size_t kMostLabelBytes = 16 << 20;
// A probability may be rounded to a little over 1.
constexpr double kMostProbability = 1.01;

std::string read_labels(const std::string& path) {
  std::string text = read_text(path, kMostLabelBytes);
  if (const std::optional<int64_t> line = first_line_not_utf8(text)) {
    stop("{}, line {}: expected UTF-8 text; save the labels in that encoding", path, *line);
  }
  return text;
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

// The cell after an index, without the quotes and the empty cells that a spreadsheet adds.
std::string plain_cell(std::string_view text, char separator) {
  while (text.ends_with(separator)) text.remove_suffix(1);
  if (text.size() < 2 || text.front() != '"' || text.back() != '"') return std::string(text);
  std::string cell;
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    if (text[i] == '"') {
      if (text[i + 1] != '"') return std::string(text);
      ++i;
    }
    cell += text[i];
  }
  return cell;
}

std::optional<NumberedLine> split_number(std::string_view text, size_t line) {
  const auto starts_with_digit = [](std::string_view part) {
    return part.find_first_of("0123456789") == 0;
  };
  const bool quoted = text.starts_with('"');
  text.remove_prefix(quoted);
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (!starts_with_digit(text) || error != std::errc()) return {};
  std::string_view after(end, text.end());
  if (after.starts_with('"') != quoted) return {};
  after.remove_prefix(quoted);
  std::string_view rest = trimmed(after);
  if (rest.empty()) return {};
  // After a space, the dot of "3 .NET" is no mark, but the colon of "3 : cat" is.
  const bool touching = rest.size() == after.size();
  const bool mark =
      rest.find_first_of(":,;.)") == 0 && (touching || rest.find_first_of(" \t") == 1);
  if (!mark && touching) return {};
  // "1.5" is one number, and so may "1,5" and "16:9" be.
  const bool fused = mark && touching && rest[0] != ';' && starts_with_digit(rest.substr(1));
  if (fused && rest[0] == '.') return {};
  const char separator = mark ? rest[0] : after[0];
  if (mark) rest = trimmed(rest.substr(1));
  const bool cell = separator == ',' || separator == ';' || separator == '\t';
  std::string label = cell ? plain_cell(rest, separator) : std::string(rest);
  if (label.empty()) return {};
  return NumberedLine{number, std::move(label), mark ? !fused : cell, line};
}

bool is_marked(std::span<const NumberedLine> lines) {
  return std::ranges::any_of(lines, &NumberedLine::marked);
}

// Whether only their numbers tell the lines apart, as in "0 stars", "1 star", "2 stars".
bool counts_one_thing(std::span<const NumberedLine> lines) {
  std::map<std::string, size_t> uses;
  size_t most = 0;
  for (const NumberedLine& line : lines) {
    const std::string singular = line.rest.substr(0, line.rest.size() - line.rest.ends_with('s'));
    most = std::max(most, ++uses[lower_case(singular)]);
  }
  return most > 1 && (is_marked(lines) ? most == lines.size() : 2 * most > lines.size());
}

std::vector<NumberedLine> numbered_lines(std::span<const std::string> lines) {
  std::vector<NumberedLine> numbered;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (const auto line = split_number(lines[i], i + 1)) numbered.push_back(*line);
  }
  if (counts_one_thing(numbered)) return {};
  return numbered;
}

bool is_background(std::string_view text) {
  const std::string label = lower_case(text);
  return label.find("background") != label.npos || label == "dummy";
}

// By class; empty unless the numbers are indices for that many classes. Some may be missing.
std::vector<std::string> by_index(std::span<const NumberedLine> lines, int64_t classes) {
  std::map<int64_t, std::string> labels;
  for (const NumberedLine& line : lines) labels[line.number] = line.rest;
  if (labels.empty() || labels.size() != lines.size() || classes == 0) return {};
  // A full list counts from 0 or, if its numbers are marked or it has a background, from 1.
  const int64_t least = labels.begin()->first;
  if (std::ssize(labels) == classes + 1 && least <= 1 && is_background(labels[least])) {
    labels.erase(labels.begin());
  } else if (std::ssize(labels) == classes && least > (is_marked(lines) ? 1 : 0)) {
    return {};
  }
  const int64_t first = std::ssize(labels) == classes ? labels.begin()->first : 0;
  if (labels.rbegin()->first - first != classes - 1) return {};
  std::vector<std::string> names(classes);
  for (const auto& [index, label] : labels) names[index - first] = label;
  return names;
}

void softmax(std::vector<double>& scores) {
  const double most = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) {
    score = std::exp(score - most);
    total += score;
  }
  for (double& score : scores) score /= total;
}

}  // namespace

std::string label_lines(std::span<const std::string> names) {
  // A name such as "2. cat" would be read as an index and a label, and a blank one not at all.
  const bool needs_indices = std::ranges::any_of(names, [](const std::string& name) {
    return split_number(trimmed(name), 0) || trimmed(name).empty();
  });
  std::string text;
  for (size_t i = 0; i < names.size(); ++i)
    text += (needs_indices ? fmt::format("{}: ", i) : "") + printable(names[i]) + '\n';
  return text;
}

LabelFile::LabelFile(const std::string& path)
    : path_(path), lines_(split_lines(read_labels(path))), numbered_(numbered_lines(lines_)) {
  if (lines_.empty()) stop("{}: expected a label on each line, found none", path);
}

std::vector<std::string> LabelFile::for_classes(int64_t classes) const {
  const int64_t written = std::ssize(lines_) - std::ranges::count(lines_, "");
  std::vector<std::string> labels;
  if (std::ssize(numbered_) == written) labels = by_index(numbered_, classes);
  if (!labels.empty()) return labels;
  labels = lines_;
  if (std::ssize(labels) != classes) std::erase(labels, "");
  if (std::ssize(labels) == classes + 1 && is_background(labels.front()))
    labels.erase(labels.begin());
  if (std::ssize(labels) != classes) return {};
  // Lines that look indexed are not taken in an order that their numbers contradict.
  const auto disorder =
      std::ranges::adjacent_find(numbered_, std::greater_equal(), &NumberedLine::number);
  if (is_marked(numbered_) && 2 * std::ssize(numbered_) > written && disorder != numbered_.end()) {
    stop(
        "{}, line {}: {} follows {}, and the numbers are not the indices of {} classes; number the "
        "labels from 0, or list them in order with no numbers",
        path_, disorder[1].line, disorder[1].number, disorder[0].number, classes);
  }
  return labels;
}

std::vector<TopClass> LabelFile::best(std::span<const Tensor> outputs,
                                      std::span<const TensorInfo> infos, size_t count,
                                      Notes& notes) const {
  std::vector<std::string> found;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Shape& shape = outputs[i].shape();
    const bool has_numbers = outputs[i] && outputs[i].holds_numbers();
    found.push_back(fmt::format("'{}' {}", infos[i].name,
                                has_numbers ? shape_text(shape) : type_text(outputs[i])));
    const bool one_list = std::count(shape.begin(), shape.end(), 1) + 1 >= std::ssize(shape);
    if (!has_numbers || !one_list) continue;
    const std::vector<std::string> labels = for_classes(outputs[i].size());
    if (labels.empty()) continue;

    std::vector<double> scores = to_numbers(outputs[i], infos[i].quantization);
    if (std::any_of(scores.begin(), scores.end(), [](double x) { return !(x < INFINITY); })) {
      stop("expected scores in '{}', found NaN or infinity", infos[i].name);
    }
    if (std::any_of(scores.begin(), scores.end(),
                    [](double x) { return x < 0 || x > kMostProbability; })) {
      notes.add(fmt::format("'{}': scores are the softmax of its values", infos[i].name));
      softmax(scores);
    }
    std::vector<TopClass> top(scores.size());
    for (int64_t c = 0; c < std::ssize(scores); ++c) top[c] = {c, labels[c], scores[c]};
    std::stable_sort(top.begin(), top.end(),
                     [](const auto& a, const auto& b) { return a.score > b.score; });
    top.resize(std::min(count, top.size()));
    return top;
  }
  stop("{} has {} labels, but no output is one list of as many scores: found {}", path_,
       lines_.size(), joined(found));
}

}  // namespace rabbet::cli
