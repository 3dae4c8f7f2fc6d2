/* The public calls of a controller's console. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_structs.h"
#include "service.h"

rankcall_code rankcall_controller_open_console(rankcall_controller *controller,
                                               const rankcall_console_config *config, rankcall_error *error) {
    RC_USE_SERVICE(controller, RC_CONTROLLER, error);
    RC_INPUT(rankcall_console_config, config, error);
    return RC_GO(error, rc_go_console_open(service->object, (rankcall_console_config *)config, error));
}

rankcall_code rankcall_controller_close_console(rankcall_controller *controller, rankcall_error *error) {
    RC_USE_SERVICE(controller, RC_CONTROLLER, error);
    return RC_GO(error, rc_go_console_close(service->object, error));
}

rankcall_code rankcall_controller_next_command(rankcall_controller *controller, int64_t timeout_ms,
                                               uint64_t *id, int32_t *command, rankcall_error *error) {
    RC_USE_SERVICE(controller, RC_CONTROLLER, error);
    RC_NEED(id, error);
    RC_NEED(command, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_console_next_command(service->object, &wait, id, command, error));
}

rankcall_code rankcall_controller_answer_command(rankcall_controller *controller, uint64_t id,
                                                 int32_t outcome, const char *text, rankcall_error *error) {
    RC_USE_SERVICE(controller, RC_CONTROLLER, error);
    return RC_GO(error, rc_go_console_answer(service->object, id, outcome, (char *)text, error));
}
