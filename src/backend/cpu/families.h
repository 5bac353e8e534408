#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

extern const Family kMapFamily;

}  // namespace rabbet::cpu
