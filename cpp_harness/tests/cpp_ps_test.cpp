#include "rankcall/cpp/ps.hpp"

#include "check.h"
