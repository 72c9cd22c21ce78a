#!/usr/bin/env python3
"""Measures what `tilewright serve` adds to a request, in each protocol.

    .ci/run serve && .venv-serve/bin/python bench/serving.py

The model is one Relu, which takes microseconds, so the times are the server's and the client's.
Latency is the median of one caller's prepared requests, on one connection over the loopback.
Throughput is from wrk, with 8 connections, on the same machine.
"""

import functools
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import grpc
import numpy as np
import onnx
from tritonclient.grpc import service_pb2, service_pb2_grpc

COMMAND = Path(__file__).resolve().parents[1] / "build/tilewright"
MODEL = '<ir_version: 9, opset_import: ["" : 19]> g (float[N] x) => (float[N] y) { y = Relu(x) }'
SIZES = (16, 16_384)
SECONDS = 2

HttpRequest = tuple[str, bytes, dict[str, str]]


def http_requests(x: np.ndarray) -> dict[str, HttpRequest]:
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    text = json.dumps({"inputs": [tensor | {"data": x.tolist()}]}).encode()
    binary = {
        "inputs": [tensor | {"parameters": {"binary_data_size": x.nbytes}}],
        "parameters": {"binary_data_output": True},
    }
    header = json.dumps(binary).encode()
    length = {"Inference-Header-Content-Length": str(len(header))}
    return {
        "`:predict`": ("/v1/models/m:predict", json.dumps({"inputs": x.tolist()}).encode(), {}),
        "`infer`, JSON": ("/v2/models/m/infer", text, {}),
        "`infer`, binary": ("/v2/models/m/infer", header + x.tobytes(), length),
    }


def post(connection: http.client.HTTPConnection, request: HttpRequest) -> None:
    connection.request("POST", *request)
    response = connection.getresponse()
    answer = response.read()
    assert response.status == 200, answer


def median_ms(call: Callable[[], object]) -> float:
    seconds, deadline = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < deadline:
        call()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def requests_per_second(address: str, request: HttpRequest, folder: Path) -> float:
    path, body, headers = request
    (folder / "body").write_bytes(body)
    script = f'wrk.method, wrk.body = "POST", io.open("{folder}/body", "rb"):read("*a")\n'
    script += "".join(f'wrk.headers["{key}"] = "{value}"\n' for key, value in headers.items())
    (folder / "post.lua").write_text(script)
    words = ["wrk", "-t1", "-c8", f"-d{SECONDS}s", "-s", f"{folder}/post.lua"]
    report = subprocess.check_output([*words, f"http://{address}{path}"], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def measure(http_address: str, grpc_address: str, folder: Path) -> None:
    print("| protocol | floats in and out | latency, ms | requests/s |\n| --- | --- | --- | --- |")
    connection = http.client.HTTPConnection(http_address)
    stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(grpc_address))
    for size in SIZES:
        x = np.random.default_rng(0).random(size, np.float32)
        for label, request in http_requests(x).items():
            latency = median_ms(functools.partial(post, connection, request))
            rate = requests_per_second(http_address, request, folder)
            print(f"| {label} | {size:,} | {latency:.2f} | {rate:,.0f} |")
        message = service_pb2.ModelInferRequest(model_name="m", raw_input_contents=[x.tobytes()])
        message.inputs.add(name="x", datatype="FP32", shape=x.shape)
        latency = median_ms(functools.partial(stub.ModelInfer, message))
        print(f"| gRPC | {size:,} | {latency:.2f} | |")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "m.onnx")
        onnx.save(onnx.parser.parse_model(MODEL), path)
        words = [str(COMMAND), "serve", str(path), "--port", "0", "--grpc-port", "0"]
        environment = os.environ | {"TILEWRIGHT_PYTHON": sys.executable}
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment) as server:
            try:
                for line in server.stderr or ():
                    if found := re.search(r"HTTP on (\S+), gRPC on (\S+)", line):
                        return measure(found[1], found[2], path.parent)
                    print(line, end="", file=sys.stderr)
                sys.exit("the server did not start")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
