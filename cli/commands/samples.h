// Turns the --data arguments into the quantizer's samples, a file at a time.
#pragma once

#include <rabbet/quantize.hpp>

#include "commands/inputs.h"
#include "io/text_pieces.h"

namespace rabbet::cli {

class Samples {
 public:
  // Lists the folders, and reads nothing yet.
  Samples(const Model& model, const Arguments& arguments, Notes& notes);

  std::optional<QuantizeOptions::Sample> next();

  const std::vector<InputFile>& files() const { return files_; }
  size_t files_opened() const { return opened_.size(); }
  // The library's messages number the samples. This puts the file and its rows in that place.
  std::string with_origin(std::string_view message) const;

 private:
  // An input whose first axis counts samples.
  struct Stack {
    std::string name;
    bool has_extra_axis;  // One that the model's input lacks.
    bool is_free;         // The model takes any number of rows.
  };

  struct Opened {
    int64_t samples_before;
    int64_t rows = 1, batch = 1;  // The second is the rows in a sample.
  };

  void open(const InputFile& file);
  void find_stacks(Opened& file);
  std::optional<QuantizeOptions::Sample> next_in_file();

  const Model& model_;
  const Arguments& arguments_;
  Notes& notes_;
  std::vector<InputFile> files_, fixed_;  // The second go with every sample.
  std::vector<Opened> opened_;            // For the first of `files_`.
  int64_t given_ = 0;

  // The open file.
  std::optional<TextPieces> text_;
  Inputs inputs_;
  std::vector<Stack> stacks_;
};

}  // namespace rabbet::cli
