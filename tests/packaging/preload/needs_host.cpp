// Makes the adapter need a symbol of the host, which the stand-in headers do not. It is not called on
// loading, so that only eager binding can find it missing in time.
#include "fake_host.h"

__attribute__((destructor)) static void CallHost() {
    fake_host_helper();
}
