/* The TLS settings of every system that has any. docs/tls.md has the rules. */
#ifndef RANKCALL_TLS_H
#define RANKCALL_TLS_H

#include "base.h"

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
} rankcall_tls;

#endif
