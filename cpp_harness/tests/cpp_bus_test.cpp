#include "rankcall/cpp/bus.hpp"

#include "check.h"
