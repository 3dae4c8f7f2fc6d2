/* The first stage of the preload. Every program that inherits LD_PRELOAD gets this, so it needs only libc and
 * does nothing until a member of ock::ttp::ActionEngine is called. Then it chooses an engine for good: the
 * two keep their state differently, so one must never continue what the other began. */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload.h"
#include "rankcall/base.h"

#define HOST_SONAME "libttp_framework.so"
#define ADAPTER_FILE "librankcall_mindio.so"

#define CLASS "_ZN3ock3ttp12ActionEngine"
#define INITIALIZE_SYMBOL                                                                                    \
    CLASS "10InitializeENS0_3RefINS_3acc12AccTcpServerEEERKSt8functionIFNS0_7TResultEsRKNS2_INS3_"           \
          "13AccDataBufferEEERSt6vectorIiSaIiEERKSC_IS9_SaIS9_EEEEi"
#define PROCESS_SYMBOL CLASS "7ProcessENS0_8ActionOpERSt6vectorINS0_10ActionInfoESaIS4_EEbtj"
#define REPLY_REGISTER_SYMBOL                                                                                \
    CLASS "13ReplyRegisterEsRKSt8functionIFNS0_7TResultERKNS_3acc20AccTcpRequestContextEEE"
#define PARSE_REGISTER_SYMBOL                                                                                \
    CLASS "18ReplyParseRegisterEsRKSt8functionIFNS0_7TResultERKNS_3acc20AccTcpRequestContextERNS0_"          \
          "11TTPReplyMsgEEE"
#define STATUS_REGISTER_SYMBOL CLASS "18RankStatusRegisterERKSt8functionIFNS0_7TResultERKSt6vectorIiSaIiEEEE"

/* The members as C sees them. `server` is passed by value, which for a class with a destructor is a pointer.
 */
int initialize(void *engine, void *server, const void *send, int32_t world_size) __asm__(INITIALIZE_SYMBOL);
int process(void *engine, uint32_t op, void *groups, bool wait_reply, uint16_t sn,
            uint32_t retries) __asm__(PROCESS_SYMBOL);
void reply_register(void *engine, int16_t type, const void *hook) __asm__(REPLY_REGISTER_SYMBOL);
void parse_register(void *engine, int16_t type, const void *parser) __asm__(PARSE_REGISTER_SYMBOL);
void status_register(void *engine, const void *hook) __asm__(STATUS_REGISTER_SYMBOL);

enum { TTP_ERROR = 1 };

enum member { INITIALIZE, PROCESS, REPLY_REGISTER, PARSE_REGISTER, STATUS_REGISTER, MEMBER_COUNT };

static const char *const symbols[MEMBER_COUNT] = {INITIALIZE_SYMBOL, PROCESS_SYMBOL, REPLY_REGISTER_SYMBOL,
                                                  PARSE_REGISTER_SYMBOL, STATUS_REGISTER_SYMBOL};

static void *chosen[MEMBER_COUNT];
static const void *_Atomic caller; /* Any address from which a member was called. */

/* Returns why one of the members is missing, or NULL. It takes those that it finds in either case. */
static const char *find_members(void *library, void *members[MEMBER_COUNT]) {
    static char reason[256];
    const char *failure = NULL;
    for (int i = 0; i < MEMBER_COUNT; i++) {
        members[i] = dlsym(library, symbols[i]);
        if (members[i] == NULL && failure == NULL) {
            snprintf(reason, sizeof reason, "the host has no %s", symbols[i]);
            failure = reason;
        }
    }
    return failure;
}

/* Where the class is when the host has another name: in the library that called, which may be in a scope of
 * its own, or else behind this one. */
static void *renamed_host(void) {
    Dl_info info;
    void *library = dladdr(caller, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return library != NULL ? library : RTLD_NEXT;
}

/* Finds the directory of this file, past symbolic links. The loader is asked for it, because LD_PRELOAD may
 * be relative to a directory that the process has left. */
static bool find_own_directory(char directory[PATH_MAX]) {
    Dl_info info;
    void *self = dladdr(symbols, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    char path[PATH_MAX + NAME_MAX + 1];
    if (self == NULL || dlinfo(self, RTLD_DI_ORIGIN, path) != 0) {
        return false;
    }
    const size_t length = strlen(path);
    snprintf(path + length, sizeof path - length, "/%s", basename(info.dli_fname));
    if (realpath(path, directory) == NULL) {
        return false;
    }
    *strrchr(directory, '/') = '\0';
    return true;
}

/* Replaces the host's members in `chosen` with the adapter's. Returns why it cannot, or NULL. */
static const char *choose_adapter(void) {
    static char directory[PATH_MAX], path[PATH_MAX + NAME_MAX + 1];
    if (!find_own_directory(directory)) {
        return "the preloaded file is no longer where it was loaded from";
    }
    snprintf(path, sizeof path, "%s/" ADAPTER_FILE, directory);
    /* Bound now, so that a symbol which the host lacks shows here and not in the middle of an action. */
    void *adapter = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (adapter == NULL) {
        return dlerror();
    }
    __typeof__(rankcall_preload_open_library) *open_library = dlsym(adapter, "rankcall_preload_open_library");
    if (open_library == NULL) {
        return dlerror();
    }
    void *members[MEMBER_COUNT];
    find_members(adapter, members);
    for (int i = 0; i < MEMBER_COUNT; i++) {
        /* dlsym goes on to the host for what the adapter lacks. */
        if (members[i] == NULL || members[i] == chosen[i]) {
            return ADAPTER_FILE " was built for another version of the class";
        }
    }
    snprintf(path, sizeof path, "%s/" RANKCALL_SONAME, directory);
    const char *failure = open_library(path);
    if (failure == NULL) {
        memcpy(chosen, members, sizeof chosen);
    }
    return failure;
}

static void choose_engine(void) {
    const char *failure;
    /* RTLD_NEXT would miss a host that was loaded with RTLD_LOCAL. */
    void *host = dlopen(HOST_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (host == NULL) {
        /* The adapter would bring in a second copy of the host. */
        find_members(renamed_host(), chosen);
        failure = "the host is not named " HOST_SONAME;
    } else if ((failure = find_members(host, chosen)) == NULL) {
        /* Only with all five: a member that has another signature would bypass this file. */
        failure = choose_adapter();
    }
    if (failure != NULL) {
        fprintf(stderr, "rankcall: the host's own action engine is in use: %s\n", failure);
    }
}

static void *member_for(enum member member, const void *return_address) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    caller = return_address;
    pthread_once(&once, choose_engine);
    return chosen[member];
}

#define CHOSEN(function, member) ((__typeof__(function) *)member_for(member, __builtin_return_address(0)))

int initialize(void *engine, void *server, const void *send, int32_t world_size) {
    const __auto_type member = CHOSEN(initialize, INITIALIZE);
    return member != NULL ? member(engine, server, send, world_size) : TTP_ERROR;
}

int process(void *engine, uint32_t op, void *groups, bool wait_reply, uint16_t sn, uint32_t retries) {
    const __auto_type member = CHOSEN(process, PROCESS);
    return member != NULL ? member(engine, op, groups, wait_reply, sn, retries) : TTP_ERROR;
}

void reply_register(void *engine, int16_t type, const void *hook) {
    const __auto_type member = CHOSEN(reply_register, REPLY_REGISTER);
    if (member != NULL) {
        member(engine, type, hook);
    }
}

void parse_register(void *engine, int16_t type, const void *parser) {
    const __auto_type member = CHOSEN(parse_register, PARSE_REGISTER);
    if (member != NULL) {
        member(engine, type, parser);
    }
}

void status_register(void *engine, const void *hook) {
    const __auto_type member = CHOSEN(status_register, STATUS_REGISTER);
    if (member != NULL) {
        member(engine, hook);
    }
}
