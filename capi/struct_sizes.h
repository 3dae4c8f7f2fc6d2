/* Generated from abi.txt by `make abi-update`. Do not edit. */
#ifndef RC_STRUCT_SIZES_H
#define RC_STRUCT_SIZES_H
/* clang-format off */

/* The size that each struct had when it was first listed. */
#define RC_FIRST_SIZE_rankcall_summary 112
#define RC_FIRST_SIZE_rankcall_offer 72
#define RC_FIRST_SIZE_rankcall_message 40
#define RC_FIRST_SIZE_rankcall_reply 56
#define RC_FIRST_SIZE_rankcall_op 24
#define RC_FIRST_SIZE_rankcall_protocol 48
#define RC_FIRST_SIZE_rankcall_engine_config 40
#define RC_FIRST_SIZE_rankcall_group 56
#define RC_FIRST_SIZE_rankcall_action 48
#define RC_FIRST_SIZE_rankcall_mindio_group 32
#define RC_FIRST_SIZE_rankcall_mindio_unit 24
#define RC_FIRST_SIZE_rankcall_mindio_request 96
#define RC_FIRST_SIZE_rankcall_mindio_optimizer 32
#define RC_FIRST_SIZE_rankcall_mindio_replicas 32
#define RC_FIRST_SIZE_rankcall_tls 72
#define RC_FIRST_SIZE_rankcall_controller_config 104
#define RC_FIRST_SIZE_rankcall_event 4136
#define RC_FIRST_SIZE_rankcall_worker_config 72
#define RC_FIRST_SIZE_rankcall_call_group 56
#define RC_FIRST_SIZE_rankcall_rank_report 40
#define RC_FIRST_SIZE_rankcall_call 56
#define RC_FIRST_SIZE_rankcall_request 56
#define RC_FIRST_SIZE_rankcall_dgl_config 24
#define RC_FIRST_SIZE_rankcall_dgl_tensor 40
#define RC_FIRST_SIZE_rankcall_dgl_message 64
#define RC_FIRST_SIZE_rankcall_transport 88
#define RC_FIRST_SIZE_rankcall_outcome 48
#define RC_FIRST_SIZE_rankcall_bus_var 64
#define RC_FIRST_SIZE_rankcall_bus_message 88
#define RC_FIRST_SIZE_rankcall_rpc_config 48
#define RC_FIRST_SIZE_rankcall_rpc_request 48
#define RC_FIRST_SIZE_rankcall_rpc_message 88
#define RC_FIRST_SIZE_rankcall_ps_table 80
#define RC_FIRST_SIZE_rankcall_ps_tables 32
#define RC_FIRST_SIZE_rankcall_ps_server_config 56
#define RC_FIRST_SIZE_rankcall_ps_client_config 56
#define RC_FIRST_SIZE_rankcall_ps_shape 32
#define RC_FIRST_SIZE_rankcall_ps_message 40
#define RC_FIRST_SIZE_rankcall_snapshot_keeper_config 96
#define RC_FIRST_SIZE_rankcall_snapshot_rank_config 56
#define RC_FIRST_SIZE_rankcall_snapshot_piece 48
#define RC_FIRST_SIZE_rankcall_relay_config 80
#define RC_FIRST_SIZE_rankcall_console_config 48
#define RC_FIRST_SIZE_rankcall_dgl_pull 80

/* The size of a nested struct in a program whose outer struct has the size `outer`. */
#define RC_SIZE_OF_rankcall_bus_var_IN_rankcall_bus_message(outer) (64)
#define RC_SIZE_OF_rankcall_dgl_tensor_IN_rankcall_dgl_message(outer) (40)
#define RC_SIZE_OF_rankcall_mindio_group_IN_rankcall_request(outer) (32)
#define RC_SIZE_OF_rankcall_mindio_request_IN_rankcall_request(outer) (96)
#define RC_SIZE_OF_rankcall_mindio_unit_IN_rankcall_request(outer) (24)

/* clang-format on */
#endif
