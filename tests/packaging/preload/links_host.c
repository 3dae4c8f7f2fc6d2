#include "fake_host.h"

int main(void) {
    return fake_host_run();
}
