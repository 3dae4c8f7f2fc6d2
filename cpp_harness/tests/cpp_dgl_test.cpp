#include "rankcall/cpp/dgl.hpp"

#include "check.h"
