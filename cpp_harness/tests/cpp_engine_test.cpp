#include "rankcall/cpp/engine.hpp"

#include "check.h"
