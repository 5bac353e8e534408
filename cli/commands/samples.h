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
  size_t files_opened() const { return opened_; }
  // The file that the latest sample came from, and its rows. Empty once `next` has given nothing,
  // or has failed.
  const std::string& origin() const { return origin_; }

 private:
  // An input whose first axis counts samples.
  struct Stack {
    std::string name;
    bool has_extra_axis;  // One that the model's input lacks.
    bool is_free;         // The model takes any number of rows.
  };

  void open(const InputFile& file);
  void find_stacks(const std::string& path);
  std::optional<QuantizeOptions::Sample> next_in_file();

  const Model& model_;
  const Arguments& arguments_;
  Notes& notes_;
  std::vector<InputFile> files_, fixed_;  // The second go with every sample.
  size_t opened_ = 0;
  std::string origin_;

  // The open file.
  std::optional<TextPieces> text_;
  Inputs inputs_;
  std::vector<Stack> stacks_;
  int64_t rows_ = 0, row_ = 0, batch_ = 1;
};

}  // namespace rabbet::cli
