#include "fake_host.h"

void fake_host_helper(void) {}
