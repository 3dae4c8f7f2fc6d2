#include "transport.h"

#include "core_structs.h"

rankcall_code rc_transport_allocate(const rankcall_transport *transport, rc_service **service,
                                    rankcall_error *error) {
    if (transport == NULL) {
        return rc_service_allocate(NULL, NULL, service, error);
    }
    RC_INPUT(rankcall_transport, transport, error);
    return rc_service_allocate(transport->log_sink, transport->log_user, service, error);
}
