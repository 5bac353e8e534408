// The values of options. Each parser throws a UsageError that names the option.
#pragma once

#include <rabbet/rabbet.hpp>

namespace rabbet::cli {

// Such as "50331648", "48MiB" or "1.5GB".
int64_t parse_bytes(std::string_view option, std::string_view text);
double parse_seconds(std::string_view option, std::string_view text);
int parse_count(std::string_view option, std::string_view text);
// Unlike a count, it may be 0.
int parse_whole(std::string_view option, std::string_view text);
// Finite and not negative. `expected` says which others are refused.
double parse_real(std::string_view option, std::string_view text, std::string_view expected,
                  bool (*is_valid)(double));
// One of `choices`, such as "f16|f32", in lower case.
std::string parse_choice(std::string_view option, std::string_view choices, std::string_view text);
uint64_t parse_seed(std::string_view text);
std::vector<double> parse_list(std::string_view option, std::string_view text);
// "NAME=1x3x224x224".
std::pair<std::string, Shape> parse_named_shape(std::string_view text);
// "nodes=2000000" or "tensor_bytes=32GiB".
void parse_limit(std::string_view text, Limits& limits);
std::string parse_backend(std::string_view text);
// "NODE=BACKEND".
std::pair<std::string, std::string> parse_pin(std::string_view text);

}  // namespace rabbet::cli
