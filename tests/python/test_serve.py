"""`tilewright serve`, through real clients. Run by `.ci/run serve`, which has KServe."""

import base64
import gzip
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from conftest import BUILD, ROOT

if not (find_spec("kserve") and find_spec("tritonclient")):
    pytest.skip("run by `.ci/run serve`", allow_module_level=True)

import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PATIENCE = 120
LIMIT = 100_000
FROM_BUILD = [BUILD / "tilewright"]
FROM_PACKAGE = [sys.executable, "-m", "tilewright"]
ENVIRONMENT = {"TILEWRIGHT_PYTHON": sys.executable}


def model_bytes(graph):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19]> {graph}'
    ).SerializeToString()


MIXED = model_bytes("""g (float[N, 2] x, int64[N] id, string[N] text)
        => (float[N, 2] y, int64[N] picked, string[N] echo, string[N] echo_bytes)
        <int64[3] table = {10, 20, 9007199254740993}> {
    y = Add(x, x)  picked = Gather(table, id)  echo = Identity(text)  echo_bytes = Identity(text)
}""")
# It takes as long as a request asks.
COUNTING = model_bytes("""g (int64 n) => (double y) <bool yes = {1}, double first = {1}> {
    y = Loop(n, yes, first) <body = step (int64 i, bool go, double a) => (bool on, double b) {
        on = Identity(go)  b = Cos(a)
    }>
}""")
# It loads, and fails every request.
FAILING = model_bytes("""g (float[N] x) => (float[N] y) <float[1] table = {1}, float far = {9}> {
    size = Abs(x)  past = Add(size, far)  index = Cast<to=7>(past)  y = Gather(table, index)
}""")
ROW = {"x": [1, 2], "id": 1, "text": "a"}


def scaling(factor):
    return model_bytes(f"g (float[N] x) => (float[N] y) <float k = {{{factor}}}> {{y = Mul(x, k)}}")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        started = wait_for(lambda: self.logged(r"HTTP on (\S+), gRPC on (\S+)"))
        self.http, self.grpc = started.groups()

    def logged(self, pattern):
        found = re.search(pattern, self.log.read_text())
        assert found or self.process.poll() is None, self.log.read_text()
        return found

    def connect(self):
        return http.client.HTTPConnection(self.http, timeout=PATIENCE)

    def ask(self, path, body=None, headers=None):
        """The status and the answer. A dictionary is sent as JSON."""
        connection = self.connect()
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, text if path == "/metrics" else json.loads(text)


@contextmanager
def serving(path, *options, command=FROM_BUILD):
    log = path.with_suffix(".log")
    words = [*command, "serve", path, "--port", "0", "--grpc-port", "0", *options]
    package = {"PYTHONPATH": str(BUILD / "python")} if command is FROM_PACKAGE else {}
    with open(log, "w") as file:
        process = subprocess.Popen(words, stderr=file, env=os.environ | ENVIRONMENT | package)
    try:
        yield Server(process, log)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("serve") / "m.onnx"
    path.write_bytes(MIXED)
    with serving(path, "--max-body", str(LIMIT), "--threads", "1") as running:
        yield running
        assert "Traceback" not in running.log.read_text()


def listening_addresses(server):
    lines = subprocess.check_output(["ss", "-Hltunp"], text=True).splitlines()
    ours = [line.split()[4] for line in lines if f"pid={server.process.pid}," in line]
    return sorted(re.sub(r"\[::ffff:(.*)\]", r"\1", address) for address in ours)


def test_every_port_is_on_the_loopback(server):
    assert listening_addresses(server) == sorted([server.http, server.grpc])
    assert server.http.startswith("127.0.0.1:") and server.grpc.startswith("127.0.0.1:")


def test_curl_predicts_by_rows(server):
    rows = [ROW, {"x": [float("inf"), 0.5], "id": 2, "text": {"b64": "/wA="}}]
    url = f"http://{server.http}/v1/models/m:predict"
    words = ["curl", "-sf", "--noproxy", "*", "-d", json.dumps({"instances": rows}), url]
    binary = {"b64": "/wA="}
    assert json.loads(subprocess.check_output(words))["predictions"] == [
        {"y": [2, 4], "picked": 20, "echo": "a", "echo_bytes": {"b64": "YQ=="}},
        {"y": [float("inf"), 1], "picked": 2**53 + 1, "echo": binary, "echo_bytes": binary},
    ]


def test_predict_by_columns_and_compressed(server):
    body = {"signature_name": "serving_default", "inputs": {k: [v] for k, v in ROW.items()}}
    packed = gzip.compress(json.dumps(body).encode())
    _, answer = server.ask("/v1/models/m/versions/1:predict", packed, {"Content-Encoding": "gzip"})
    encoded = [{"b64": base64.b64encode(b"a").decode()}]
    wanted = {"y": [[2, 4]], "picked": [20], "echo": ["a"], "echo_bytes": encoded}
    assert answer == {"outputs": wanted}


def test_status_metadata_and_metrics(server):
    [status] = server.ask("/v1/models/m")[1]["model_version_status"]
    assert (status["version"], status["state"]) == ("1", "AVAILABLE")
    definitions = server.ask("/v1/models/m/metadata")[1]["metadata"]["signature_def"]
    x = definitions["signature_def"]["serving_default"]["inputs"]["x"]
    assert x["dtype"] == "DT_FLOAT" and [d["size"] for d in x["tensor_shape"]["dim"]] == ["-1", "2"]

    def answered():
        pattern = r'tilewright_requests_total{model_name="m",protocol="v1",status="200"} (\S+)'
        return float(re.search(pattern, server.ask("/metrics")[1])[1])

    counts = [server.ask("/v1/models/m:predict", {"instances": [ROW]}) and answered() for _ in "12"]
    assert counts[1] == counts[0] + 1
    assert 'request_predict_seconds_count{model_name="m"}' in server.ask("/metrics")[1]


def triton_inputs(library, arrays, **how):
    inputs = []
    for name, array in arrays.items():
        inputs.append(library.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **how)
    return inputs


@pytest.mark.parametrize("form", ["json", "binary", "grpc"])
def test_tritonclient(server, form):
    library = triton_grpc if form == "grpc" else triton_http
    client = library.InferenceServerClient(server.grpc if form == "grpc" else server.http)
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m", "1")
    assert not client.is_model_ready("m", "2") and not client.is_model_ready("other")
    as_json = {"as_json": True} if form == "grpc" else {}
    assert client.get_server_metadata(**as_json)["name"] == "tilewright"
    described = client.get_model_metadata("m", **as_json)["inputs"]
    assert [input["datatype"] for input in described] == ["FP32", "INT64", "BYTES"]

    text = np.array([b"a", b"" if form == "json" else b"\xff\0"], object)
    arrays = {"x": np.float32([[1, np.nan], [0.1, 4]]), "id": np.int64([2, 0]), "text": text}
    how = {"binary_data": False} if form == "json" else {}
    outputs = [library.InferRequestedOutput(name, **how) for name in ("y", "picked", "echo")]
    inputs = triton_inputs(library, arrays, **how)
    packing = "compression_algorithm" if form == "grpc" else "request_compression_algorithm"
    result = client.infer("m", inputs, outputs=outputs, **{packing: "deflate"})
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * arrays["x"])
    assert result.as_numpy("picked").tolist() == [2**53 + 1, 10]
    assert result.as_numpy("echo").tolist() == (["a", ""] if form == "json" else text.tolist())
    assert result.as_numpy("echo_bytes") is None
    assert client.infer("m", inputs, "1").as_numpy("echo_bytes").tolist() == text.tolist()

    for call, cause in (
        (lambda: client.infer("m", inputs[:2]), "lacks the inputs"),
        (lambda: client.infer("m", inputs, "7"), "version 7"),
        (lambda: client.infer("other", inputs), "does not exist"),
        (lambda: client.unload_model("m"), "folder"),
    ):
        with pytest.raises(InferenceServerException, match=cause) as caught:
            call()
        assert re.search("40[04]|INVALID_ARGUMENT|NOT_FOUND", caught.value.status())


def test_grpc_takes_typed_contents(server):
    import grpc
    from tritonclient.grpc import service_pb2, service_pb2_grpc

    request = service_pb2.ModelInferRequest(model_name="m", id="mine")
    request.inputs.add(name="x", datatype="FP32", shape=[1, 2], contents={"fp32_contents": [1, 2]})
    request.inputs.add(name="id", datatype="INT32", shape=[1], contents={"int_contents": [1]})
    request.inputs.add(name="text", datatype="BYTES", shape=[1], contents={"bytes_contents": [b""]})
    with grpc.insecure_channel(server.grpc) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert response.id == "mine" and response.raw_output_contents[0] == np.float32([2, 4]).tobytes()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not JSON"),
        ("[" * 5000, "not JSON"),
        ("[]", "not a JSON object"),
        ({}, "either 'instances' or 'inputs'"),
        ({"instances": []}, "at least one row"),
        ({"instances": [[1, 2]]}, "by its name"),
        ({"instances": [ROW, {"x": [1, 2]}]}, "instance 1"),
        ({"instances": [ROW], "signature_name": "other"}, "signature"),
        ({"instances": [ROW | {"y": 1}]}, "no input 'y'"),
        ({"instances": [ROW, ROW | {"x": [1]}]}, "uneven"),
        ({"instances": [ROW | {"x": [1, 2, 3]}]}, "'x'"),
        ({"instances": [ROW | {"x": [1, None]}]}, "null"),
        ({"instances": [ROW | {"x": [1, "2"]}]}, "a string"),
        ({"instances": [ROW | {"x": [1, 1e300]}]}, "too large"),
        ({"instances": [ROW | {"id": 1.5}]}, "1.5"),
        ({"instances": [ROW | {"id": 2**63}]}, "int64 cannot"),
        ({"instances": [ROW | {"id": 3}]}, "Gather"),
        ({"instances": [ROW | {"text": {"b64": "*"}}]}, "damaged"),
        ({"instances": [ROW | {"text": 1}]}, "takes strings"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_predict_request_is_told_why(server, body, cause):
    status, answer = server.ask("/v1/models/m:predict", body)
    assert status == 400 and cause in answer["error"]


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ({"shape": [2, 2]}, "2 elements"),
        ({"shape": [-1, 2]}, "shape"),
        ({"shape": [0, 2**62, 2**62], "data": []}, "cannot have the shape"),
        ({"datatype": "FP8"}, "datatype"),
        ({"datatype": "UINT8", "data": [1, 256]}, "256"),
        ({"data": [[1], [2]]}, "nested"),
        ({"data": None}, "either 'data'"),
        ({"data": None, "parameters": {"binary_data_size": 8}}, "remains of the body"),
        ({"name": "id"}, "lacks"),
        ({"name": 3}, "'name'"),
    ],
)
def test_a_bad_infer_request_is_told_why(server, x, cause):
    inputs = [
        {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} | x,
        {"name": "id", "datatype": "INT64", "shape": [1], "data": [1]},
        {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]},
    ]
    status, answer = server.ask("/v2/models/m/infer", {"inputs": inputs})
    assert status == 400 and cause in answer["error"]


def test_other_mistakes_get_a_4xx(server):
    for path, body, headers, wanted in (
        ("/v1/models/other:predict", "{}", {}, 404),
        ("/v1/models/m/versions/2", None, {}, 404),
        ("/v1/models/m:explain", "{}", {}, 400),
        ("/nowhere", None, {}, 404),
        ("/v1/models/m:predict", "{}", {"Content-Encoding": "br"}, 415),
        ("/v1/models/m:predict", "{}", {"Content-Encoding": "gzip"}, 400),
        ("/v2/models/m/infer", "{}", {"Inference-Header-Content-Length": "9"}, 400),
    ):
        status, answer = server.ask(path, body, headers)
        assert status == wanted and answer["error"], path


@pytest.mark.parametrize("form", ["declared", "chunked", "compressed"])
def test_a_large_body_is_refused_before_it_ends(server, form):
    headers, start = {
        "declared": ({"Content-Length": 10**12}, b""),
        "chunked": ({"Transfer-Encoding": "chunked"}, b"%x\r\n" % 10**9 + b" " * (LIMIT + 1)),
        "compressed": (
            {"Content-Length": LIMIT, "Content-Encoding": "gzip"},
            gzip.compress(b" " * 50 * LIMIT),
        ),
    }[form]
    connection = server.connect()
    connection.putrequest("POST", "/v2/models/m/infer")
    for header in headers.items():
        connection.putheader(*header)
    connection.endheaders(start)
    response = connection.getresponse()
    assert response.status == 413 and str(LIMIT) in response.read().decode()
    connection.close()


@pytest.mark.parametrize("packing", [None, "gzip"])
def test_a_large_grpc_message_is_refused(server, packing):
    inputs = triton_inputs(triton_grpc, {"x": np.zeros((LIMIT, 2), np.float32)})
    with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED"):
        client = triton_grpc.InferenceServerClient(server.grpc)
        client.infer("m", inputs, compression_algorithm=packing)


WRK_SCRIPT = """
wrk.method, wrk.body = "POST", '{"instances": [1]}'
local seen = {}
function response(status, headers, body)
  local line = status .. " " .. body
  if not seen[line] then seen[line] = true; print(line) end
end
"""


def test_versions_change_under_load_and_no_request_is_lost(tmp_path):
    folder, script = tmp_path / "scale", tmp_path / "post.lua"
    script.write_text(WRK_SCRIPT)

    def file_of(number):
        (folder / str(number)).mkdir(parents=True, exist_ok=True)
        return folder / str(number) / "model.onnx"

    def factor():
        return server.ask("/v1/models/scale:predict", {"instances": [1]})[1]["predictions"][0]

    file_of(1).write_bytes(scaling(1))
    file_of(2).write_bytes(scaling(2))
    file_of(3).write_bytes(b"broken from the start")
    with serving(folder, command=FROM_PACKAGE) as server:
        assert factor() == 2
        url = f"http://{server.http}/v1/models/scale:predict"
        words = ["wrk", "-t1", "-c4", "-d10m", "--timeout", "1m", "-s", script, url]
        load = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        try:
            # A copy that stalls leaves a damaged file, which loads once it is whole.
            file_of(10).write_bytes(scaling(10)[:30])
            wait_for(lambda: server.logged("version 10 of scale is not served"))
            statuses = server.ask("/v1/models/scale")[1]["model_version_status"]
            assert [(s["version"], s["state"]) for s in statuses] == [
                ("2", "AVAILABLE"),
                ("10", "END"),
                ("3", "END"),
            ]
            assert factor() == 2
            file_of(10).write_bytes(scaling(10))
            wait_for(lambda: factor() == 10)

            # A file that is still open is left alone, though it would load.
            with open(file_of(12), "wb", buffering=0) as copying:
                copying.write(scaling(12))
                file_of(11).write_bytes(scaling(11))
                wait_for(lambda: factor() != 10)
                assert factor() == 11
            wait_for(lambda: factor() == 12)

            file_of(13).write_bytes(FAILING)
            wait_for(lambda: server.logged("version 13 of scale is not served: made-up"))

            shutil.rmtree(folder / "12")
            wait_for(lambda: factor() == 11)
        finally:
            load.send_signal(signal.SIGINT)
            report = load.communicate()[0]
        assert "Socket errors" not in report and "Non-2xx" not in report, report
        answers = set(re.findall(r"^\d+ .*", report, re.MULTILINE))
        assert answers == {f'200 {{"predictions":[{k}.0]}}' for k in (2, 10, 11, 12)}
        assert server.log.read_text().count("version 3 of scale is not served") == 1
        assert "not warmed" not in server.log.read_text()


def test_sigterm_finishes_requests_in_flight(tmp_path):
    path = tmp_path / "count.onnx"
    path.write_bytes(COUNTING)
    steps = 20_000_000
    with (
        serving(path, "--host", "127.0.0.2", "--name", "n") as server,
        ThreadPoolExecutor() as pool,
    ):
        assert [a.partition(":")[0] for a in listening_addresses(server)] == ["127.0.0.2"] * 2
        client = triton_grpc.InferenceServerClient(server.grpc)
        inputs = triton_inputs(triton_grpc, {"n": np.array(steps)})
        by_grpc = pool.submit(client.infer, "n", inputs)
        by_http = pool.submit(server.ask, "/v1/models/n:predict", {"inputs": steps})
        unfinished = server.connect()
        unfinished.request("POST", "/v1/models/n:predict", '{"inputs":', {"Content-Length": "12"})
        decoded = 'request_preprocess_seconds_count{model_name="n"} 2'
        wait_for(lambda: decoded in server.ask("/metrics")[1])
        server.process.terminate()
        wait_for(lambda: server.logged("stopping"))
        unfinished.send(b"0}")
        assert json.load(unfinished.getresponse()) == {"outputs": 1}
        fixed_point = pytest.approx(0.739085)
        assert by_http.result() == (200, {"outputs": fixed_point})
        assert by_grpc.result().as_numpy("y") == fixed_point
        assert server.process.wait(PATIENCE) == 0


def test_a_saved_model_with_options_from_a_file(tmp_path):
    case = ROOT / "tests/sizes/squeeze_all_axes_batch_one"
    shutil.copytree(case / "saved_model", tmp_path / "versions/00000123")
    (tmp_path / "serve.toml").write_text('threads = 1\n[serve]\nname = "tf"\nmax_body = "1MB"\n')
    inputs = {name: array.tolist() for name, array in np.load(case / "inputs.npz").items()}
    with serving(tmp_path / "versions", "--config", tmp_path / "serve.toml") as server:
        outputs = server.ask("/v1/models/tf/versions/123:predict", {"inputs": inputs})[1]["outputs"]
    for name, wanted in np.load(case / "expected.npz").items():
        got = outputs[name] if isinstance(outputs, dict) else outputs
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-5)


def test_a_server_that_cannot_start_says_why(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_PYTHON", sys.executable)
    free = ["--port", 0, "--grpc-port", 0]
    assert "numbered versions" in cli("serve", tmp_path, *free, status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = ["--port", 0, "--grpc-port", taken.getsockname()[1]]
        assert "--grpc-port" in cli("serve", tmp_path, *ports, status=2).stderr
