"""Two torchrun agents on loopback stand for two machines. Run as a script, this is a worker."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from fewfire.machine.ranks import Ranks


def work(folder, machine):
    ranks, died = Ranks.join(), folder / "died"
    is_first_attempt = not ranks.count(died.exists())
    if is_first_attempt and machine == "failing":
        died.touch()
        os._exit(1)
    if is_first_attempt:
        time.sleep(100)  # Busy, so its agent restarts it without counting a failure.
    (folder / machine).write_text(f"{os.environ['TORCHELASTIC_RESTART_COUNT']} {ranks.count(1)}")


def test_machines_that_count_restarts_differently_find_each_other_again(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    flags = "--nnodes 2 --nproc-per-node 1 --max-restarts 3 --local-addr 127.0.0.1"
    flags += f" --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{port}"
    command = [sys.executable, "-m", "torch.distributed.run", *flags.split(), __file__, tmp_path]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    agents = [subprocess.Popen([*command, name], env=environment) for name in ("failing", "busy")]
    try:
        assert [agent.wait(90) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
            agent.wait()
    assert [(tmp_path / name).read_text() for name in ("failing", "busy")] == ["1 2", "0 2"]


if __name__ == "__main__":
    work(Path(sys.argv[1]), sys.argv[2])
