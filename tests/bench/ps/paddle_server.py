"""Runs Paddle's parameter server until a client stops it: paddle_server.py CONFIG HOST:PORT"""

import sys
from pathlib import Path

import paddle

config, address = sys.argv[1:]
host, port = address.split(":")
fleet = paddle.base.core.DistFleetWrapper()
fleet.init_server(Path(config).read_text(), [f"{address}:0"], 0, 1, [])
fleet.run_server(host, int(port))
