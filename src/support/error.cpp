#include "support/error.h"

namespace fusile {

void internal_error(const char* what, const char* file, int line) {
  fail("internal error at {}:{}: {}. This is a fault in Fusile; please report it with the model", file, line, what);
}

}  // namespace fusile
