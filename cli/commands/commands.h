// The subcommands, and what the command line gives them. Each reports failure by throwing.
#pragma once

#include <optional>
#include <set>

#include <rabbet/language.hpp>
#include <rabbet/quantize.hpp>
#include <rabbet/train.hpp>

#include "io/media_target.h"
#include "io/table_options.h"

namespace rabbet::cli {

// How long `rabbet pack` searches unless told, with a capacity and without one.
constexpr int kSecondsToFit = 30, kSecondsToShrink = 3;
// The examples in a step of `rabbet train` unless it is told, or the model is a language model.
constexpr int kTrainingBatch = 16;

struct Arguments {
  std::string model;
  LanguageOptions options;
  std::set<std::string> language_options;   // The names of those that were given.
  std::vector<std::string> files;           // FILE or NAME=FILE.
  std::vector<std::string> texts, columns;  // Each may start with "NAME=".
  Shapes shapes;
  Preparation preparation;
  TableOptions table;  // Without its columns, whose names only the model can tell apart.
  bool json = false;

  std::string output, labels;  // run
  int top = 5, batch = 0;

  int runs = 0;  // bench; 0 for as many as take a second.
  bool profile = false;
  std::string trace;
  int prompt_tokens = 512, generate_tokens = 128;

  std::string prompt;  // generate
  GenerateOptions generating;

  std::string html, kernels;  // plan

  QuantizeOptions quantizing;     // quantize
  std::vector<std::string> data;  // PATH or NAME=PATH.

  TrainOptions training;  // train; the data has a say in its loss and its classes.
  std::string dataset, checkpoint;
  std::vector<std::string> patterns;
  std::string loss;  // Empty unless it was given.
  std::optional<double> learning_rate;
  double held_out = 0.1;
  int epochs = 5, piece_tokens = 256;
  bool new_head = false;

  std::string buffers;  // pack
  std::optional<int64_t> capacity;
  std::optional<double> timeout;
};

void run(const Arguments& arguments);
void generate(const Arguments& arguments);
void bench(const Arguments& arguments);
void inspect(const Arguments& arguments);
void plan(const Arguments& arguments);
void check(const Arguments& arguments);
void quantize(const Arguments& arguments);
void train(const Arguments& arguments);
void pack(const Arguments& arguments);
void devices(const Arguments& arguments);
// For chat and serve: `words` are the subcommand and all after it.
[[noreturn]] void hand_over_to_python(std::span<char* const> words);

}  // namespace rabbet::cli
