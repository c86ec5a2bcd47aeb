"""Serves prompts from two unmodified vLLM servers on CPUs, prefill and decode, through the plug-in.

Run it with the Python that has vLLM and NIXL, and with NIXL_PLUGIN_DIR set. It moves to a network
namespace that has only loopback, so the model must be a folder.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

PORTS = {"prefill": 8100, "decode": 8200}
PATIENCE = 900
STORY = (
    "This is a note about a small town by the sea, where boats leave early and come back late. " * 4
    + "The name of the mayor is {0}. Everyone in the town likes {0}. "
    + "The market opens on Monday, and the school is next to the old church. " * 4
    + "The name of the mayor is"
)
PROMPTS = [STORY.format("Alice"), STORY.format("George"), "def fibonacci(n):", "1 2 3 4 " * 100]


def isolate():
    if "HAS_ONLY_LOOPBACK" not in os.environ:
        script = 'ip link set lo up && HAS_ONLY_LOOPBACK=1 exec "$@"'
        private = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
        os.execvp("unshare", [*private, sys.executable, *sys.argv])


@contextlib.contextmanager
def server(role, model, logs):
    transfer = {
        "kv_connector": "NixlConnector",
        "kv_role": "kv_producer" if role == "prefill" else "kv_consumer",
        "kv_buffer_device": "cpu",
        "kv_connector_extra_config": {"backends": ["BYWAY"]},
    }
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", model]
    command += f"--host 127.0.0.1 --port {PORTS[role]} --dtype float32 --enforce-eager".split()
    command += "--max-model-len 2048 --no-enable-prefix-caching".split()
    command += ["--kv-transfer-config", json.dumps(transfer)]
    variables = os.environ | {
        "BYWAY_LOG": "info",
        "HF_HUB_OFFLINE": "1",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NIXL_SIDE_CHANNEL_PORT": str(PORTS[role] + 1),
        "VLLM_NO_USAGE_STATS": "1",
    }
    with (logs / f"{role}.log").open("w") as log:
        process = subprocess.Popen(
            command, env=variables, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def ask(role, path, **body):
    request = urllib.request.Request(
        f"http://127.0.0.1:{PORTS[role]}/{path}",
        json.dumps(body).encode() if body else None,
        {"Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE) as answer:
        return answer.read().decode()


def await_start(role, process):
    for _ in range(PATIENCE):
        assert process.poll() is None, f"see {role}.log"
        with contextlib.suppress(OSError):
            return ask(role, "health")
        time.sleep(1)
    sys.exit(f"{role} did not start")


def complete(role, prompt, tokens, **more):
    answer = ask(role, "v1/completions", prompt=prompt, max_tokens=tokens, temperature=0, **more)
    return json.loads(answer)


def alone(prompt):
    return complete("prefill", prompt, 16)["choices"][0]["text"]


def apart(prompt, decoded):
    """The first server computes the cache of `prompt`, and the second takes it for `decoded`'s."""
    blocks = complete("prefill", prompt, 1, kv_transfer_params={"do_remote_decode": True})
    answer = complete("decode", decoded, 16, kv_transfer_params=blocks["kv_transfer_params"])
    return answer["choices"][0]["text"]


def metric(role, name):
    values = re.findall(rf"^vllm:{name}\{{.*\}} (\S+)$", ask(role, "metrics"), re.MULTILINE)
    assert values, f"there is no metric {name}"
    return sum(map(float, values))


def trial():
    texts = [alone(prompt) for prompt in PROMPTS]
    for prompt, expected in zip(PROMPTS, texts, strict=True):
        text = apart(prompt, prompt)
        print(f"alone {expected!r}\napart {text!r}", flush=True)
        assert text == expected
    # Only the cache can tell the second server of a name that is not in its prompt.
    text = apart(PROMPTS[0], PROMPTS[1])
    print(f"the second prompt with the first one's cache: {text!r}")
    assert text == texts[0] != texts[1]
    transfers = metric("decode", "nixl_bytes_transferred_count")
    print(f"{transfers:.0f} transfers, {metric('decode', 'nixl_bytes_transferred_sum'):.0f} bytes")
    assert transfers == len(PROMPTS) + 1
    assert metric("decode", "nixl_num_failed_transfers_total") == 0
    # The first server frees a request's blocks when the read's notification arrives.
    alone(PROMPTS[2])
    assert metric("prefill", "kv_cache_usage_perc") == 0
    assert metric("prefill", "nixl_num_kv_expired_reqs_total") == 0
    print("passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the folder of SmolLM2-135M-Instruct")
    parser.add_argument("logs", type=Path, help="a folder for the servers' logs")
    options = parser.parse_args()
    isolate()
    options.logs.mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(server(role, options.model, options.logs)) for role in PORTS]
        for role, process in zip(PORTS, servers, strict=True):
            await_start(role, process)
        trial()


if __name__ == "__main__":
    main()
