/* What the C programs check with. The first that fails ends the program. */
#pragma once

#include <rabbet/rabbet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d fails; the last error is: %s\n", line, rabbet_last_error());
  exit(1);
}
#define CHECK(condition) check(condition, __LINE__)
#define OK(call) CHECK((call) == RABBET_OK)
#define FAILS(call, status, text) CHECK((call) == (status) && strstr(rabbet_last_error(), text))
