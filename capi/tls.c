/* The public call that makes a TLS key. */
#include "_cgo_export.h"
#include "core_buffer.h"

rankcall_code rankcall_tls_self_signed(char *key_pem, char *certificate_pem, size_t capacity,
                                       rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    RC_NEED(key_pem, error);
    RC_NEED(certificate_pem, error);
    rc_buffer key = {key_pem, capacity, 0};
    rc_buffer certificate = {certificate_pem, capacity, 0};
    return RC_GO(error, rc_go_tls_self_signed(&key, &certificate, error));
}
