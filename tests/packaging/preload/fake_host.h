/* What the fake libttp_framework.so exports beside the class. */
#ifndef RANKCALL_TESTS_FAKE_HOST_H
#define RANKCALL_TESTS_FAKE_HOST_H

#ifdef __cplusplus
extern "C" {
#endif

/* Runs two controllers at once, each of which prints what its engine does. With FAKE_HOST_LOSES_A_RANK set,
 * it runs one that loses a rank instead. Returns 0. */
int fake_host_run(void);

/* Stands for the functions, such as AccDataBuffer::Create, that the adapter takes from the real host. */
void fake_host_helper(void);

#ifdef __cplusplus
}
#endif

#endif
