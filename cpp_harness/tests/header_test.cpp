// The C test as C++11, which also shows that the functions have C linkage.
#include "header_test.c"

#include <rankcall/mindio.hpp>
