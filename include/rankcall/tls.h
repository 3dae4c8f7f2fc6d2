/* The TLS settings of every system that has any. docs/tls.md has the rules. */
#ifndef RANKCALL_TLS_H
#define RANKCALL_TLS_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Mutual TLS 1.3. Set tls_info, or else the files, which are PEM and are read again when they change. */
typedef struct rankcall_tls {
    size_t struct_size;
    const char *tls_info; /* MindIO's string of that name. */
    const char *cert_file;
    const char *key_file;
    const char *key_password; /* May be NULL. */
    const char *const *ca_files;
    size_t ca_file_count;
    const char *const *crl_files; /* May be NULL if crl_file_count is 0. */
    size_t crl_file_count;
    const char *key_pem; /* The key's text, in place of key_file. It is copied. */
} rankcall_tls;

/* A capacity that is enough for rankcall_tls_self_signed. */
#define RANKCALL_TLS_PEM_CAPACITY 1024

/* Makes a key and a self-signed certificate, for ends that have no CA. A peer trusts the certificate by
 * having it in one of its ca_files. Each buffer has `capacity` bytes, and gets PEM text that ends in a NUL.
 */
rankcall_code rankcall_tls_self_signed(char *key_pem, char *certificate_pem, size_t capacity,
                                       rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
