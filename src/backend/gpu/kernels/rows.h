// Several threads share each row of a reduction.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

class Rows {
 public:
  // A row is all the elements of the anchor's first operand that differ only on `axes`. Declares
  // `row`, `lane`, `length`, `WIDTH`, and `active`, which is false beyond the last row.
  Rows(Writer& k, const std::string& name, const Dims& axes);

  // Loads a short row and the epilogue's operands once, ahead of all the passes over it.
  void keep_in_registers();
  // Declares `name`[WIDTH], in every lane: `term` of the element `x`, combined over the row.
  void reduce(const std::string& name, DType dtype, Opcode opcode, const std::string& start,
              const std::string& term);
  // Writes `formula` of each element `x` of the row.
  void write_each(const std::string& formula);
  // Writes one result for the row.
  void write_one(const std::string& formula);

 private:
  void open_pass();
  void share(const std::string& name, DType dtype, Opcode opcode);

  Writer& k_;
  Point point_;
  bool along_;  // Vectors run along the row; otherwise each holds several rows.
  int64_t lanes_, slots_;
  int64_t length_, kept_passes_ = 0;
};

}  // namespace rabbet::gpu
