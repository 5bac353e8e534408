// Turns the FILE and NAME=FILE arguments into a model's inputs.
#pragma once

#include "commands/commands.h"
#include "io/messages.h"

namespace rabbet::cli {

struct InputFile {
  std::string path;
  const TensorInfo* input = nullptr;  // Null if the argument names none.
};

// By its name or its signature's; null if there is none.
const TensorInfo* find_input(const Model& model, std::string_view name);
// Quoted, for a message.
std::string input_names(const Model& model);
// Whether it is a language model. It never is in a build without those.
bool takes_texts(const Model& model);

// With -1 for the axes that a file may decide.
Shape target_shape(const Model& model, const TensorInfo& info, const Shapes& shapes);
MediaTarget media_target(const Model& model, const TensorInfo& info, const Arguments& arguments,
                         Notes& notes);

InputFile parse_input_file(const Model& model, const std::string& argument);
std::vector<InputFile> input_files(const Model& model, const Arguments& arguments);

// Every file that the call reads, but for those in a folder of inputs.
std::vector<std::string> files_read(const Model& model, const Arguments& arguments);

// In order of name. Hidden files and folders are left out, and so is `output` if it holds nothing
// or earlier results.
std::vector<std::string> files_under(const std::string& folder, const std::string& output);

struct Inputs {
  Tensors tensors;
  std::set<std::string> from_tables;
  std::optional<int64_t> rows;  // Of those.
};

// Files without a name go to the inputs that are left, in order, and a table to all of those. The
// keys of an archive or of a JSON object are names. The arguments' texts are inputs too.
Inputs read_inputs(const Model& model, std::span<const InputFile> files, const Arguments& arguments,
                   Notes& notes);

// Holds the inputs to --shape.
void check_shapes(const Model& model, const Tensors& inputs, const Arguments& arguments);

// Those of the arguments' files, and made-up ones for the rest.
Tensors filled_inputs(const Model& model, const Arguments& arguments, Notes& notes);

}  // namespace rabbet::cli
