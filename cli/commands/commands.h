// The subcommands, and what the command line gives them. Each reports failure by throwing.
#pragma once

#include <optional>

#include <rabbet/rabbet.hpp>

#include "io/media_target.h"

namespace rabbet::cli {

// How long `rabbet pack` searches unless told, with a capacity and without one.
constexpr int kSecondsToFit = 30, kSecondsToShrink = 3;

struct Arguments {
  std::string model;
  Options options;
  std::vector<std::string> files;  // FILE or NAME=FILE.
  Shapes shapes;
  Preparation preparation;
  bool json = false;

  std::string output, labels;  // run
  int top = 5;

  int runs = 0;  // bench; 0 for as many as take a second.
  bool profile = false;
  std::string trace;

  std::string html, kernels;  // plan

  std::string buffers;  // pack
  std::optional<int64_t> capacity;
  std::optional<double> timeout;
};

void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void inspect(const Arguments& arguments);
void plan(const Arguments& arguments);
void check(const Arguments& arguments);
void pack(const Arguments& arguments);
void devices(const Arguments& arguments);

}  // namespace rabbet::cli
