"""Each rank holds a shard of a table, and looks up keys in all shards at once.

export PADDLE_TRAINER_ENDPOINTS=127.0.0.1:29700,127.0.0.1:29701,127.0.0.1:29702
for rank in 0 1 2; do PADDLE_TRAINER_ID=$rank python lookup.py & done; wait
"""

from rankcall.rpc import BinaryArchive, Request, Service, global_rpc_server

KEYS, ROWS = "vector<uint64>", "map<uint64, vector<float>>"
TIMEOUT = 60

server = global_rpc_server()
shards = len(server.table)
shard = {key: [key, key / 2] for key in range(server.rank, 100, shards)}


def serve(request: Request) -> None:
    rows = {key: shard[key] for key in request.archive.get(KEYS) if key in shard}
    request.reply(BinaryArchive().put(ROWS, rows))


def look_up(service: Service, keys: list[int]) -> dict[int, list[float]]:
    calls = []
    for owner in {key % shards for key in keys}:
        wanted = BinaryArchive().put(KEYS, [key for key in keys if key % shards == owner])
        calls.append(service.start_call(owner, wanted, timeout=TIMEOUT))
    return {key: row for call in calls for key, row in call.result().get(ROWS).items()}


server.initialize(TIMEOUT)
service = server.add_service(serve, timeout=TIMEOUT)
print(sorted(look_up(service, [server.rank, 10, 11, 12, 1000]).items()))
server.finalize(TIMEOUT)  # It serves the others until they have all finished.
