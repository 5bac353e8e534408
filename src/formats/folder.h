// The files that a model names, which must lie with it.
#pragma once

#include <string>
#include <vector>

namespace rabbet {

// The real path of `location`, which is relative to `folder`. The model's file, `anchor`, may be a
// symbolic link, as in the Hugging Face cache, so the folder that it really lies in counts too.
// Fails, naming `what`, if the path or its links lead anywhere else.
std::string file_under(const std::string& folder, const std::string& anchor,
                       const std::string& location, std::string_view what);

// While this lives, the paths that `file_under` gives on this thread are added to a list.
class NamedFiles {
 public:
  explicit NamedFiles(std::vector<std::string>& paths);
  NamedFiles(const NamedFiles&) = delete;
  ~NamedFiles();

 private:
  std::vector<std::string>* outer_;
};

}  // namespace rabbet
