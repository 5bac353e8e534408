// The subcommands that the Python package has.
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "commands/commands.h"
#include "io/messages.h"

namespace rabbet::cli {
namespace {

// Its first argument takes the working folder's place on Python's path.
constexpr char kPythonProgram[] = R"py(import sys
sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]
try:
    from rabbet.__main__ import main
except ImportError as error:
    sys.exit(f"rabbet: {sys.argv[1]} needs the Python package, and {sys.executable} says: {error}; "
             "pip install 'rabbet[chat]'")
main()
)py";

}  // namespace

void hand_over_to_python(std::span<char* const> words) {
  // A build folder has the package there.
  const std::string package =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "python";
  std::vector<const char*> command{"python3", "-c", kPythonProgram, package.c_str()};
  command.insert(command.end(), words.begin(), words.end());
  command.push_back(nullptr);
  execvp(command[0], const_cast<char* const*>(command.data()));
  stop("{} needs python3 on the PATH ({}), and in it: pip install 'rabbet[chat]'", words[0],
       std::strerror(errno));
}

}  // namespace rabbet::cli
