#pragma once

#include "tune/network/spool.h"
#include "tune/workshop.h"

namespace rabbet::tune {

// The inputs that a network is calibrated and measured on, each list in the order of the data.
class Samples {
 public:
  struct Entry {
    int64_t number;  // In the data, from 1.
    int64_t place;
  };

  // Reads all the data and checks it. Without data it makes up one sample, if it can.
  Samples(Workshop& workshop, std::shared_ptr<const Source> source, const std::string& folder);

  // In the order of the model's inputs.
  std::vector<Tensor> operator[](const Entry& entry) const { return spool_.at(entry.place); }
  // As Subject::compare takes them. Each such list starts with the shorter ones.
  std::vector<Entry> tests(int64_t most) const;

  int64_t given = 0;
  std::vector<Entry> calibration, held_out;

 private:
  void read(Workshop& workshop, const SignatureFunction& signature);
  void hold_out(int64_t one_in);
  void make_up(Workshop& workshop, const SignatureFunction& signature);

  Spool spool_;
};

// Runs `work`, and names the sample in any error of the data's making.
void with_sample(int64_t number, const std::function<void()>& work);

}  // namespace rabbet::tune
