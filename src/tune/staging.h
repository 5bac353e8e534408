#pragma once

#include <filesystem>
#include <span>

namespace rabbet::tune {

// A hidden folder beside the target, in which a model is written until it is whole. The model may
// be a file or a folder.
class Staging {
 public:
  // Fails if the target cannot be written, or is one of `sources`.
  Staging(const std::string& target, std::vector<std::string> sources);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  // Fails if only a folder could take the target's place.
  void expect_file() const;

  // For files that have no name.
  std::string folder() const { return folder_; }
  // Removes what was written so far, and gives the path to write to.
  std::string fresh_path();
  int64_t bytes() const;
  // Moves the files into place, and the model's own last. In a folder that exists, only those of
  // the same names are replaced.
  void commit() const;

 private:
  std::vector<std::filesystem::path> files() const;
  void check(const std::filesystem::path& target, bool as_folder) const;

  std::vector<std::string> sources_;
  std::filesystem::path target_, folder_;
  bool names_folder_;  // The target ends in a slash.
};

}  // namespace rabbet::tune
