/* The settings that the bus, the RPC and the parameter server share. */
#ifndef RC_TRANSPORT_H
#define RC_TRANSPORT_H

#include "service.h"

#pragma GCC visibility push(hidden)

/* Checks the settings, which may be NULL, and allocates a service that logs to their sink. */
rankcall_code rc_transport_allocate(const rankcall_transport *transport, rc_service **service,
                                    rankcall_error *error);

#pragma GCC visibility pop

#endif
