// The library's reports, which come as JSON, and what several subcommands print of them.
#pragma once

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace rabbet::cli {

// Only for reading: whatever the command writes is a Json.
using Report = nlohmann::ordered_json;

Json json_of(const Report& report);

// A string, fit for a terminal.
std::string text_of(const Report& value);
// The first of a step's source nodes, and how many more there are.
std::string nodes_text(const Report& step);
void print_steps(const Report& steps);

}  // namespace rabbet::cli
