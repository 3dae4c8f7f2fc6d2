#include "rankcall/cpp/rpc.hpp"

#include "check.h"
