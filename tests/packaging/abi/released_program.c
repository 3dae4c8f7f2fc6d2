/* A program of the first release: it is compiled against the headers in released/, and uses every struct that
 * begins with its size. Each struct that it owns ends at a guard page, so that an access past it is a crash.
 * It indexes the arrays that it is given by its own sizeof. On success it prints the library's version. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rankcall.h"

enum { WAIT_LIMIT_MS = 60000, ADDRESS_SIZE = 64 };

static rankcall_error error;

static void expect(int holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: false: %s\nlast error: %s\n", __FILE__, line, what, error.message);
        _Exit(EXIT_FAILURE);
    }
}
#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) expect((call) == RANKCALL_OK, #call, __LINE__)

static void *guarded_array(size_t size, size_t count) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (size * count + page - 1) / page * page;
    char *memory = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(memory != MAP_FAILED && mprotect(memory + usable, page, PROT_NONE) == 0);
    char *first = memory + usable - size * count;
    for (size_t index = 0; index < count; index++) {
        memcpy(first + index * size, &size, sizeof size);
    }
    return first;
}
#define GUARDED(type, name, count) type *name = guarded_array(sizeof(type), count)

static int32_t send_and_answer(void *user, const rankcall_offer *offer) {
    rankcall_engine *engine = user;
    EXPECT(offer->op == 1 && offer->count == 1);
    int32_t rank = offer->ranks[0];
    EXPECT(offer->type == 10 + rank);
    OK(rankcall_engine_handle_callback(engine, RANKCALL_SENT, offer->contexts, sizeof *offer->contexts,
                                       &error));
    if (rank == 0) {
        OK(rankcall_engine_handle_reply(engine, 3, "done", 4, NULL, &error));
        return 0;
    }
    GUARDED(rankcall_reply, reply, 1);
    reply->rank = rank;
    reply->sn = (uint16_t)offer->sn;
    OK(rankcall_engine_record_reply(engine, reply, &error));
    return 0;
}

static void parse(void *user, const rankcall_message *message, rankcall_reply *reply) {
    EXPECT(message->type == 3 && message->body_size == 4);
    *reply = (rankcall_reply){.struct_size = sizeof *reply, .rank = 0, .sn = *(uint16_t *)user};
}

static void use_engine(void) {
    uint16_t sn = 7;
    GUARDED(rankcall_op, ops, 2);
    ops[0].limit_ms = 1;
    ops[1].limit_ms = WAIT_LIMIT_MS;
    GUARDED(rankcall_protocol, protocol, 1);
    protocol->ops = ops;
    protocol->op_count = 2;
    protocol->parser = parse;
    protocol->parser_user = &sn;
    GUARDED(rankcall_engine_config, config, 1);
    config->protocol = protocol;
    rankcall_engine *engine;
    config->struct_size = 32; /* It was released with 40. */
    EXPECT(rankcall_engine_create(config, &engine, NULL) == RANKCALL_ERR_ARGUMENT);
    config->struct_size = sizeof *config;
    OK(rankcall_engine_create(config, &engine, &error));
    OK(rankcall_engine_initialize(engine, send_and_answer, engine, 2, &error));

    const int32_t ranks[] = {0, 1};
    GUARDED(rankcall_group, groups, 2);
    for (int i = 0; i < 2; i++) {
        groups[i].ranks = &ranks[i];
        groups[i].rank_count = 1;
        groups[i].type = 10 + i;
    }
    GUARDED(rankcall_action, action, 1);
    action->groups = groups;
    action->group_count = 2;
    action->op = 1;
    action->sn = sn;
    rankcall_report *report;
    OK(rankcall_engine_process(engine, action, &report, &error));

    GUARDED(rankcall_summary, summary, 1);
    OK(rankcall_report_summary(report, summary, &error));
    EXPECT(summary->struct_size == sizeof *summary);
    EXPECT(summary->limit_ms == WAIT_LIMIT_MS && summary->counts[RANKCALL_RANK_OK] == 2);
    GUARDED(rankcall_rank_report, rank, 1);
    rank->restarted = -1;
    OK(rankcall_report_rank(report, 1, rank, &error));
    EXPECT(rank->rank == 1 && rank->state == RANKCALL_RANK_OK && rank->restarted == 0);
    OK(rankcall_report_destroy(report, &error));
    OK(rankcall_engine_destroy(engine, &error));
}

/* Sends a MindIO request to rank 0, and gives the request as the worker has it. */
static const rankcall_request *deliver(rankcall_controller *controller, rankcall_worker *worker,
                                       const rankcall_mindio_request *mindio) {
    const int32_t rank = 0;
    GUARDED(rankcall_call_group, group, 1);
    group->mindio = mindio;
    group->ranks = &rank;
    group->rank_count = 1;
    GUARDED(rankcall_call, call, 1);
    call->groups = group;
    call->group_count = 1;
    OK(rankcall_controller_begin(controller, call, &error));
    EXPECT(rankcall_controller_call(controller, call, NULL, &error) == RANKCALL_ERR_BUSY);
    GUARDED(rankcall_request, request, 1);
    OK(rankcall_worker_next_request(worker, WAIT_LIMIT_MS, request, &error));
    EXPECT(request->mindio->struct_size == sizeof *mindio && request->mindio->step == mindio->step);
    return request;
}

static void answer(rankcall_controller *controller, rankcall_worker *worker,
                   const rankcall_request *request) {
    OK(rankcall_worker_reply(worker, request->id, 0, NULL, 0, &error));
    OK(rankcall_controller_finish(controller, WAIT_LIMIT_MS, NULL, &error));
}

static void use_mindio_bodies(rankcall_controller *controller, rankcall_worker *worker) {
    const int32_t rank = 0;
    GUARDED(rankcall_mindio_unit, units, 2);
    GUARDED(rankcall_mindio_group, groups, 2);
    for (int16_t i = 0; i < 2; i++) {
        units[i].group_index = groups[i].index = i + 1;
        groups[i].ranks = &rank;
        groups[i].rank_count = 1;
    }
    GUARDED(rankcall_mindio_request, repair, 1);
    repair->op = RANKCALL_OP_REPAIR;
    repair->step = 5;
    repair->ranks = &rank;
    repair->rank_count = 1;
    repair->units = units;
    repair->unit_count = 2;
    const rankcall_request *request = deliver(controller, worker, repair);
    EXPECT(request->mindio->unit_count == 2 && memcmp(request->mindio->units, units, 2 * sizeof *units) == 0);
    answer(controller, worker, request);

    GUARDED(rankcall_mindio_request, save, 1);
    save->op = RANKCALL_OP_SAVECKPT;
    save->step = 6;
    save->groups = groups;
    save->group_count = 2;
    request = deliver(controller, worker, save);
    const rankcall_mindio_group *second = &request->mindio->groups[1];
    EXPECT(second->struct_size == sizeof *second && second->index == 2 && second->ranks[0] == rank);
    answer(controller, worker, request);
}

static void use_control(void) {
    const char *const authority = CERTIFICATES "/ca.pem";
    GUARDED(rankcall_tls, tls, 1);
    tls->cert_file = CERTIFICATES "/good.pem";
    tls->key_file = CERTIFICATES "/good-pkcs8.key";
    tls->key_password = "secret";
    tls->ca_files = &authority;
    tls->ca_file_count = 1;
    GUARDED(rankcall_controller_config, config, 1);
    config->listen = "127.0.0.1:0";
    config->world_size = 2;
    config->tls = tls;
    rankcall_controller *controller;
    OK(rankcall_controller_create(config, &controller, &error));
    char address[ADDRESS_SIZE];
    OK(rankcall_controller_address(controller, address, sizeof address, NULL, &error));

    const int32_t rank = 0;
    GUARDED(rankcall_mindio_optimizer, optimizers, 2);
    for (int i = 0; i < 2; i++) {
        optimizers[i].ranks = &rank;
        optimizers[i].rank_count = 1;
        optimizers[i].replicas = 1;
    }
    GUARDED(rankcall_mindio_replicas, replicas, 1);
    replicas->optimizers = optimizers;
    replicas->optimizer_count = 2;
    GUARDED(rankcall_worker_config, worker_config, 1);
    worker_config->connect = address;
    worker_config->tls = tls;
    worker_config->replicas = replicas;
    rankcall_worker *worker;
    OK(rankcall_worker_create(worker_config, &worker, &error));
    OK(rankcall_worker_handle(worker, NULL, &error));
    OK(rankcall_worker_start(worker, &error));

    GUARDED(rankcall_event, event, 1);
    OK(rankcall_controller_next_event(controller, WAIT_LIMIT_MS, event, NULL, 0, &error));
    EXPECT(event->kind == RANKCALL_EVENT_JOINED && event->rank == 0);
    use_mindio_bodies(controller, worker);
    OK(rankcall_worker_destroy(worker, &error));
    OK(rankcall_controller_destroy(controller, &error));
}

static void use_dgl(void) {
    GUARDED(rankcall_dgl_config, config, 1);
    rankcall_dgl_receiver *receiver;
    rankcall_dgl_sender *sender;
    OK(rankcall_dgl_receiver_create(config, &receiver, &error));
    OK(rankcall_dgl_sender_create(config, &sender, &error));
    char address[ADDRESS_SIZE] = "";
    while (address[0] == '\0') {
        EXPECT(rankcall_dgl_receiver_wait(receiver, "tcp://127.0.0.1:0", 1, 10, &error) ==
               RANKCALL_ERR_TIMEOUT);
        OK(rankcall_dgl_receiver_address(receiver, address, sizeof address, NULL, &error));
    }
    OK(rankcall_dgl_sender_connect_receiver(sender, address, 0, &error));
    OK(rankcall_dgl_sender_connect_receiver_finalize(sender, 1, WAIT_LIMIT_MS, &error));
    OK(rankcall_dgl_receiver_wait(receiver, "tcp://127.0.0.1:0", 1, WAIT_LIMIT_MS, &error));

    char bytes[] = "abc";
    const int64_t shapes[] = {1, 2, 3};
    GUARDED(rankcall_dgl_tensor, tensors, 3);
    for (size_t i = 0; i < 3; i++) {
        tensors[i].data = bytes;
        tensors[i].size = i + 1;
        tensors[i].shape = &shapes[i];
        tensors[i].ndim = 1;
        tensors[i].bits = 8;
    }
    GUARDED(rankcall_dgl_message, sent, 1);
    sent->tensors = tensors;
    sent->tensor_count = 3;
    OK(rankcall_dgl_sender_send_message(sender, sent, 0, WAIT_LIMIT_MS, &error));
    GUARDED(rankcall_dgl_message, got, 1);
    OK(rankcall_dgl_receiver_recv_message(receiver, 0, WAIT_LIMIT_MS, got, NULL, &error));
    EXPECT(got->tensor_count == 3);
    for (size_t i = 0; i < 3; i++) {
        const rankcall_dgl_tensor *tensor = &got->tensors[i];
        EXPECT(tensor->struct_size == sizeof *tensor && tensor->size == i + 1);
        EXPECT(tensor->shape[0] == shapes[i] && memcmp(tensor->data, bytes, i + 1) == 0);
    }
    rankcall_dgl_message_release(got);
    OK(rankcall_dgl_sender_destroy(sender, &error));
    OK(rankcall_dgl_receiver_destroy(receiver, &error));
}

/* The port stays bound, which keeps other tests off it and lets the library listen there. */
static void reserve_address(char address[ADDRESS_SIZE]) {
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof bound;
    EXPECT(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    EXPECT(bind(fd, (struct sockaddr *)&bound, size) == 0);
    EXPECT(getsockname(fd, (struct sockaddr *)&bound, &size) == 0);
    snprintf(address, ADDRESS_SIZE, "127.0.0.1:%d", ntohs(bound.sin_port));
}

static void use_bus(void) {
    GUARDED(rankcall_transport, transport, 1);
    rankcall_bus *bus;
    OK(rankcall_bus_create(transport, &bus, &error));
    OK(rankcall_bus_add_interceptor(bus, 4, &error));
    char address[ADDRESS_SIZE];
    reserve_address(address);
    const char *const table = address;
    OK(rankcall_bus_init(bus, 0, &table, 1, NULL, &error));

    const char *const names[] = {"a", "b", "c"};
    GUARDED(rankcall_bus_var, vars, 3);
    for (int i = 0; i < 3; i++) {
        vars[i].data = vars[i].name = names[i];
        vars[i].size = 1;
        vars[i].type = RANKCALL_BUS_INT8;
    }
    GUARDED(rankcall_bus_message, sent, 1);
    sent->dst_id = 4;
    sent->vars = vars;
    sent->var_count = 3;
    OK(rankcall_bus_dispatch(bus, sent, &error));
    OK(rankcall_bus_send(bus, 0, sent, WAIT_LIMIT_MS, NULL, &error));
    GUARDED(rankcall_bus_message, got, 1);
    for (int message = 0; message < 2; message++) {
        OK(rankcall_bus_recv(bus, NULL, WAIT_LIMIT_MS, got, &error));
        EXPECT(got->dst_id == 4 && got->var_count == 3);
        for (int i = 0; i < 3; i++) {
            EXPECT(got->vars[i].struct_size == sizeof *vars && strcmp(got->vars[i].name, names[i]) == 0);
        }
        rankcall_bus_message_release(got);
    }
    OK(rankcall_bus_destroy(bus, &error));
}

static void use_rpc(void) {
    char address[ADDRESS_SIZE];
    reserve_address(address);
    const char *const table = address;
    GUARDED(rankcall_transport, transport, 1);
    GUARDED(rankcall_rpc_config, config, 1);
    config->table = &table;
    config->rank_count = 1;
    config->transport = transport;
    rankcall_rpc *rpc;
    OK(rankcall_rpc_create(config, &rpc, &error));
    OK(rankcall_rpc_initialize(rpc, WAIT_LIMIT_MS, NULL, &error));
    GUARDED(rankcall_rpc_request, request, 1);
    OK(rankcall_rpc_add_service(rpc, &request->service, WAIT_LIMIT_MS, NULL, &error));

    request->consumer_id = 9;
    rankcall_future *future;
    OK(rankcall_rpc_call(rpc, request, WAIT_LIMIT_MS, &future, &error));
    GUARDED(rankcall_rpc_message, message, 1);
    OK(rankcall_rpc_next(rpc, WAIT_LIMIT_MS, message, &error));
    EXPECT(message->consumer_id == 9);
    OK(rankcall_rpc_reply(rpc, message->id, &(rankcall_rpc_part){"pong", 4}, 1, &error));
    GUARDED(rankcall_outcome, outcome, 1);
    OK(rankcall_future_wait(future, WAIT_LIMIT_MS, outcome, &error));
    EXPECT(outcome->size == 4 && memcmp(outcome->data, "pong", 4) == 0);
    OK(rankcall_future_free(future, &error));

    request->consumer_id = 10;
    OK(rankcall_rpc_send_request(rpc, request, WAIT_LIMIT_MS, &error));
    OK(rankcall_rpc_next(rpc, WAIT_LIMIT_MS, message, &error));
    EXPECT(message->consumer_id == 10);
    OK(rankcall_rpc_destroy(rpc, &error));
}

static void use_parameter_server(void) {
    GUARDED(rankcall_ps_table, declared, 2);
    for (uint32_t i = 0; i < 2; i++) {
        declared[i].id = i;
        declared[i].kind = RANKCALL_PS_DENSE;
        declared[i].size = 5 + i;
    }
    GUARDED(rankcall_ps_tables, tables, 1);
    tables->declared = declared;
    tables->declared_count = 2;
    GUARDED(rankcall_transport, transport, 1);
    GUARDED(rankcall_ps_server_config, server_config, 1);
    server_config->tables = tables;
    server_config->listen = "127.0.0.1:0";
    server_config->transport = transport;
    rankcall_ps_server *server;
    OK(rankcall_ps_server_create(server_config, &server, &error));
    char address[ADDRESS_SIZE];
    const char *const addresses = address;
    OK(rankcall_ps_server_address(server, address, sizeof address, NULL, &error));

    GUARDED(rankcall_ps_client_config, config, 1);
    config->tables = tables;
    config->servers = &addresses;
    config->server_count = 1;
    config->listen = "127.0.0.1:0";
    config->transport = transport;
    rankcall_ps_client *client;
    OK(rankcall_ps_client_create(config, &client, &error));
    GUARDED(rankcall_ps_shape, shape, 1);
    OK(rankcall_ps_client_shape(client, 1, shape, &error));
    EXPECT(shape->size == 6);

    OK(rankcall_ps_client_address(client, address, sizeof address, NULL, &error));
    OK(rankcall_ps_client_connect_clients(client, &addresses, 1, 0, 0, 0, &error));
    rankcall_future *future;
    OK(rankcall_ps_client_send_to_client(client, 0, 8, "hi", 2, WAIT_LIMIT_MS, &future, &error));
    GUARDED(rankcall_ps_message, message, 1);
    OK(rankcall_ps_client_next_message(client, WAIT_LIMIT_MS, message, &error));
    EXPECT(message->type == 8 && message->size == 2);
    OK(rankcall_ps_client_answer(client, message->id, NULL, &error));
    OK(rankcall_future_wait(future, WAIT_LIMIT_MS, NULL, &error));
    OK(rankcall_future_free(future, &error));
    OK(rankcall_ps_client_destroy(client, &error));
    OK(rankcall_ps_server_destroy(server, &error));
}

int main(void) {
    use_engine();
    use_control();
    use_dgl();
    use_bus();
    use_rpc();
    use_parameter_server();
    puts(rankcall_version_string());
    return EXIT_SUCCESS;
}
