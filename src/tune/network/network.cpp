#include "tune/network/network.h"

#include "base/error.h"

namespace rabbet::tune {

std::unique_ptr<Subject> open_network(Workshop&, std::shared_ptr<const Source>,
                                      std::unique_ptr<Writer>, const std::string&) {
  refuse("networks cannot be quantized yet");
}

}  // namespace rabbet::tune
