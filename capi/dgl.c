/* The public calls of DGL's sender and receiver. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_buffer.h"
#include "core_structs.h"
#include "service.h"

#define USE_SENDER(handle, error) RC_USE_SERVICE(handle, RC_DGL_SENDER, error)
#define USE_RECEIVER(handle, error) RC_USE_SERVICE(handle, RC_DGL_RECEIVER, error)

rankcall_code rankcall_dgl_sender_create(const rankcall_dgl_config *config, rankcall_dgl_sender **sender,
                                         rankcall_error *error) {
    RC_RETURN_CREATED(
        sender, RC_DGL_SENDER, error, RC_INPUT(rankcall_dgl_config, config, error),
        rc_service_allocate(NULL, NULL, &service, error),
        rc_go_dgl_sender_create((rankcall_dgl_config *)config, &service->futexes, &service->object, error));
}

rankcall_code rankcall_dgl_sender_destroy(rankcall_dgl_sender *sender, rankcall_error *error) {
    return rc_service_destroy(sender, RC_DGL_SENDER, error);
}

rankcall_code rankcall_dgl_sender_cancel(rankcall_dgl_sender *sender, rankcall_error *error) {
    return rc_service_cancel(sender, RC_DGL_SENDER, error);
}

rankcall_code rankcall_dgl_sender_connect_receiver(rankcall_dgl_sender *sender, const char *address,
                                                   int32_t id, rankcall_error *error) {
    USE_SENDER(sender, error);
    RC_NEED(address, error);
    return RC_GO(error, rc_go_dgl_sender_connect(service->object, (char *)address, id, error));
}

rankcall_code rankcall_dgl_sender_connect_receiver_finalize(rankcall_dgl_sender *sender, int32_t tries,
                                                            int64_t timeout_ms, rankcall_error *error) {
    USE_SENDER(sender, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_dgl_sender_dial(service->object, &wait, tries, error));
}

rankcall_code rankcall_dgl_sender_send(rankcall_dgl_sender *sender, const void *data, size_t size, int32_t id,
                                       int64_t timeout_ms, rankcall_error *error) {
    USE_SENDER(sender, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_dgl_sender_send(service->object, &wait, (void *)data, size, id, error));
}

rankcall_code rankcall_dgl_sender_send_message(rankcall_dgl_sender *sender,
                                               const rankcall_dgl_message *message, int32_t id,
                                               int64_t timeout_ms, rankcall_error *error) {
    USE_SENDER(sender, error);
    RC_INPUT(rankcall_dgl_message, message, error);
    rankcall_dgl_message *in = (rankcall_dgl_message *)message;
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_dgl_sender_send_message(service->object, &wait, in, id, error));
}

rankcall_code rankcall_dgl_sender_send_rows(rankcall_dgl_sender *sender, const rankcall_dgl_message *message,
                                            const int64_t *rows, size_t count, int32_t id, int64_t timeout_ms,
                                            rankcall_error *error) {
    USE_SENDER(sender, error);
    RC_INPUT(rankcall_dgl_message, message, error);
    rankcall_dgl_message *in = (rankcall_dgl_message *)message;
    return RC_AWAIT(
        service, work, timeout_ms, error,
        rc_go_dgl_sender_send_rows(service->object, &wait, in, (int64_t *)rows, count, id, error));
}

rankcall_code rankcall_dgl_sender_finalize(rankcall_dgl_sender *sender, int64_t timeout_ms,
                                           rankcall_error *error) {
    USE_SENDER(sender, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_dgl_sender_finalize(service->object, &wait, error));
}

rankcall_code rankcall_dgl_receiver_create(const rankcall_dgl_config *config,
                                           rankcall_dgl_receiver **receiver, rankcall_error *error) {
    RC_RETURN_CREATED(
        receiver, RC_DGL_RECEIVER, error, RC_INPUT(rankcall_dgl_config, config, error),
        rc_service_allocate(NULL, NULL, &service, error),
        rc_go_dgl_receiver_create((rankcall_dgl_config *)config, &service->futexes, &service->object, error));
}

rankcall_code rankcall_dgl_receiver_destroy(rankcall_dgl_receiver *receiver, rankcall_error *error) {
    return rc_service_destroy(receiver, RC_DGL_RECEIVER, error);
}

rankcall_code rankcall_dgl_receiver_cancel(rankcall_dgl_receiver *receiver, rankcall_error *error) {
    return rc_service_cancel(receiver, RC_DGL_RECEIVER, error);
}

rankcall_code rankcall_dgl_receiver_fd(rankcall_dgl_receiver *receiver, int *fd, rankcall_error *error) {
    return rc_service_fd(receiver, RC_DGL_RECEIVER, fd, error);
}

rankcall_code rankcall_dgl_receiver_wait(rankcall_dgl_receiver *receiver, const char *address,
                                         int32_t senders, int64_t timeout_ms, rankcall_error *error) {
    USE_RECEIVER(receiver, error);
    RC_NEED(address, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_dgl_receiver_wait(service->object, &wait, (char *)address, senders, error));
}

rankcall_code rankcall_dgl_receiver_address(rankcall_dgl_receiver *receiver, char *buffer, size_t capacity,
                                            size_t *needed, rankcall_error *error) {
    USE_RECEIVER(receiver, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error,
                     rc_go_dgl_receiver_address(service->object, &out, error));
}

static rankcall_code receive(rc_service *service, rc_dgl_receive *out, int64_t timeout_ms, int32_t *sender,
                             rankcall_error *error) {
    rankcall_code code = RC_AWAIT(service, work, timeout_ms, error,
                                  rc_go_dgl_receiver_recv(service->object, &wait, out, error));
    if (sender != NULL) {
        *sender = out->sender;
    }
    return code;
}

rankcall_code rankcall_dgl_receiver_recv(rankcall_dgl_receiver *receiver, int32_t from, int64_t timeout_ms,
                                         void **data, size_t *size, int32_t *sender, rankcall_error *error) {
    USE_RECEIVER(receiver, error);
    RC_NEED(data, error);
    RC_NEED(size, error);
    rc_dgl_receive out = {.from = from};
    rankcall_code code = receive(service, &out, timeout_ms, sender, error);
    *data = out.data;
    *size = out.size;
    return code;
}

rankcall_code rankcall_dgl_receiver_recv_message(rankcall_dgl_receiver *receiver, int32_t from,
                                                 int64_t timeout_ms, rankcall_dgl_message *message,
                                                 int32_t *sender, rankcall_error *error) {
    USE_RECEIVER(receiver, error);
    RC_OUTPUT(rankcall_dgl_message, message, error);
    rc_dgl_receive out = {.from = from, .message = message};
    RC_TRY(receive(service, &out, timeout_ms, sender, error));
    RC_OUTPUT_NESTED(rankcall_dgl_message, message, rankcall_dgl_tensor, message->tensors,
                     message->tensor_count);
    return RANKCALL_OK;
}

rankcall_code rankcall_dgl_receiver_finalize(rankcall_dgl_receiver *receiver, int64_t timeout_ms,
                                             rankcall_error *error) {
    USE_RECEIVER(receiver, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_dgl_receiver_finalize(service->object, &wait, error));
}

void rankcall_dgl_message_release(rankcall_dgl_message *message) {
    if (message == NULL) {
        return;
    }
    for (size_t i = 0; i < message->tensor_count; i++) {
        rankcall_dgl_tensor tensor;
        rc_copy_struct(&tensor, sizeof tensor, message->tensors, i);
        free(tensor.data);
    }
    free(message->tensors);
    free(message->data);
    message->data = message->tensors = NULL;
    message->data_size = message->tensor_count = 0;
}

void rankcall_dgl_free(void *data) {
    free(data);
}
