/* The public calls of a node of a DGL job. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_structs.h"
#include "service.h"

static rankcall_code create(rc_object sender, rc_object receiver, const char *peer_role,
                            rankcall_dgl_node **node, rankcall_error *error) {
    RC_RETURN_CREATED(node, RC_DGL_NODE, error, RC_NO_INPUT, rc_service_allocate(NULL, NULL, &service, error),
                      rc_go_dgl_node_create(sender, receiver, (char *)peer_role, &service->futexes,
                                            &service->object, error));
}

static rankcall_code create_with_receiver(rc_object sender, rankcall_dgl_receiver *receiver,
                                          const char *peer_role, rankcall_dgl_node **node,
                                          rankcall_error *error) {
    RC_USE_SERVICE(receiver, RC_DGL_RECEIVER, error);
    return create(sender, service->object, peer_role, node, error);
}

rankcall_code rankcall_dgl_node_create(rankcall_dgl_sender *sender, rankcall_dgl_receiver *receiver,
                                       const char *peer_role, rankcall_dgl_node **node,
                                       rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    RC_NEED(node, error);
    *node = NULL;
    RC_USE_SERVICE(sender, RC_DGL_SENDER, error);
    return create_with_receiver(service->object, receiver, peer_role, node, error);
}

rankcall_code rankcall_dgl_node_destroy(rankcall_dgl_node *node, rankcall_error *error) {
    return rc_service_destroy(node, RC_DGL_NODE, error);
}

rankcall_code rankcall_dgl_node_cancel(rankcall_dgl_node *node, rankcall_error *error) {
    return rc_service_cancel(node, RC_DGL_NODE, error);
}

rankcall_code rankcall_dgl_node_wait(rankcall_dgl_node *node, int64_t timeout_ms, rankcall_error *error) {
    RC_USE_SERVICE(node, RC_DGL_NODE, error);
    return RC_AWAIT(service, work, timeout_ms, error, rc_go_dgl_node_wait(service->object, &wait, error));
}

rankcall_code rankcall_dgl_node_fail(rankcall_dgl_node *node, const char *cause, rankcall_error *error) {
    RC_USE_SERVICE(node, RC_DGL_NODE, error);
    RC_NEED(cause, error);
    return RC_GO(error, rc_go_dgl_node_fail(service->object, (char *)cause, error));
}

rankcall_code rankcall_dgl_node_pull(rankcall_dgl_node *node, const rankcall_dgl_message *request,
                                     const rankcall_dgl_pull *pull, int64_t timeout_ms,
                                     rankcall_error *error) {
    RC_USE_SERVICE(node, RC_DGL_NODE, error);
    RC_INPUT(rankcall_dgl_message, request, error);
    RC_INPUT(rankcall_dgl_pull, pull, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_dgl_node_pull(service->object, &wait, (rankcall_dgl_message *)request,
                                        (rankcall_dgl_pull *)pull, error));
}
