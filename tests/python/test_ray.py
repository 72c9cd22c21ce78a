"""Ray Data and Ray Serve on a local cluster of two workers. `.ci/run ray` runs this."""

import importlib.util
import json
import os
import pickle
import signal
import socket
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import ranking_page
from small_models import GOOD, assert_good_score, good_inputs, identity_file

RANKER = Path(__file__).resolve().parents[2] / "examples/ranker"
ROWS = 2000

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed"),
    pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="one cluster is enough"),
]


@pytest.fixture(scope="module")
def ray(tilewright):
    """A cluster that listens on loopback only, and calls nobody."""
    with tempfile.TemporaryDirectory(prefix="ray") as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata servers where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system: stay on loopback.
        patch.setenv("PYTHONPATH", str(Path(tilewright.__file__).parents[1]))
        for api in ("CUDA", "NVRTC"):
            library = Path(tilewright.__file__).parents[2] / "tests/fake_gpu/libfake_gpu.so"
            patch.setenv(f"TILEWRIGHT_{api}_LIBRARY", str(library))
        import ray

        ray.init(
            address="local",
            num_cpus=3,  # Two workers, and one for reading and writing.
            num_gpus=1,  # The fake one.
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=home,
        )
        ray.data.DataContext.get_current().wait_for_min_actors_s = 300  # Both take part.
        yield ray
        ray.shutdown()


@pytest.fixture(scope="module")
def on_ray(ray):
    return importlib.import_module("tilewright.ray")


@pytest.fixture(scope="module")
def model(tilewright):
    return tilewright.load(RANKER / "model.pb", threads=1)


@pytest.fixture(scope="module")
def inputs():
    """Rows that all differ: each column draws from the demo's four on its own."""
    random = np.random.default_rng(0)
    return {k: v[random.integers(0, 4, ROWS)] for k, v in np.load(RANKER / "inputs_b4.npz").items()}


@pytest.mark.parametrize("kill", [False, True])
def test_parquet_scores_equal_one_process(on_ray, model, inputs, tmp_path, monkeypatch, kill):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"key": range(ROWS)} | {name: list(v.tolist()) for name, v in inputs.items()})
    (tmp_path / "in").mkdir()
    for first in range(0, ROWS, 250):
        pq.write_table(table.slice(first, 250), tmp_path / f"in/{first}.parquet")

    class Watched(on_ray.Predictor):
        """Leaves its process's number behind. The first one to meet the middle row is killed."""

        def __call__(self, batch):
            (tmp_path / f"worker-{os.getpid()}").touch()
            if kill and ROWS // 2 + 100 in batch["key"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    monkeypatch.setattr(on_ray, "Predictor", Watched)
    scores = on_ray.score_parquet(model, str(tmp_path / "in"), keep=["key"], batch_size=25)
    scores.write_parquet(str(tmp_path / "out"))

    written = pq.read_table(tmp_path / "out").sort_by("key").to_pydict()
    assert written["key"] == list(range(ROWS))
    np.testing.assert_allclose(written["predicts"], model.run(inputs)["predicts"], rtol=1e-5)
    assert len(list(tmp_path.glob("worker-*"))) >= 2
    assert (tmp_path / "killed").exists() == kill


def test_a_worker_on_cuda_reserves_a_gpu(tilewright, ray, on_ray, tmp_path, monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    class Watched(on_ray.Predictor):
        def __call__(self, batch):
            return super().__call__(batch) | {"gpus": [len(ray.get_gpu_ids())] * len(batch["ids"])}

    monkeypatch.setattr(on_ray, "Predictor", Watched)
    model = tilewright.load(GOOD, device="cuda", threads=1)
    pq.write_table(
        pa.table({k: v.tolist() for k, v in good_inputs().items()}), tmp_path / "in.parquet"
    )
    scores = on_ray.score_parquet(model, str(tmp_path / "in.parquet"), workers=1).take_batch()
    assert_good_score(scores)
    assert set(scores["gpus"]) == {1}

    application = on_ray.deployment(model, ray_actor_options={"num_cpus": 0.5})
    reserved = application._bound_deployment.ray_actor_options
    assert (reserved["num_cpus"], reserved["num_gpus"]) == (0.5, 1)


def test_a_worker_takes_the_gpu_that_it_is_shown(tilewright, on_ray, monkeypatch):
    model = tilewright.load(GOOD, device="cuda")
    monkeypatch.setattr(model, "_placement", lambda: {"device": "cuda:3"})
    assert_good_score(pickle.loads(pickle.dumps(on_ray._ForWorker(model))).run(good_inputs()))


@pytest.mark.parametrize("shape", ["[N]", "[N, 2]"])
def test_parquet_strings_keep_their_zero_bytes(tilewright, on_ray, tmp_path, shape):
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = [b"a\0\0", b"\xff\0"] if shape == "[N]" else [[b"a\0", b"\0"], [b"", b"\xff\0"]]
    model = tilewright.load(identity_file(tmp_path, "string", shape), threads=1)
    pq.write_table(pa.table({"x": cells}), tmp_path / "in.parquet")
    scores = on_ray.score_parquet(model, str(tmp_path / "in.parquet"), keep=["x"], workers=1)
    scores.write_parquet(str(tmp_path / "out"))
    assert pq.read_table(tmp_path / "out").to_pydict() == {"x": cells, "y": cells}
    assert on_ray.Predictor(model)({"x": np.fromiter(cells, object)})["y"].tolist() == cells


def test_rows_that_mix_and_missing_columns_are_refused(tilewright, on_ray, model, inputs):
    mixing = tilewright.load(RANKER.parents[1] / "tests/traps/batch_statistics/model.pb")
    with pytest.raises(tilewright.Error, match="how rows are batched"):
        on_ray.Predictor(mixing)
    with pytest.raises(tilewright.Error, match="no column 'key'"):
        on_ray.Predictor(model, keep=["key"])(inputs)


def test_requests_are_joined_only_where_that_is_safe(
    tilewright, on_ray, model, inputs, monkeypatch
):
    requests = [{k: v[i : 2 * i] for k, v in inputs.items()} for i in (1, 2, 3)]
    expected = [model.run(request)["predicts"] for request in requests]
    calls, run = [], model.run
    monkeypatch.setattr(model, "run", lambda request: calls.append(1) or run(request))
    for may_join, count in ((True, 1), (False, 3)):
        calls.clear()
        for answer, right in zip(
            on_ray._run_batch(model, requests, may_join), expected, strict=True
        ):
            np.testing.assert_allclose(answer["predicts"], right, rtol=1e-5)
        assert len(calls) == count


def test_deployment_answers_each_request_and_outlives_a_replica(tilewright, ray, on_ray, tmp_path):
    from ray import serve

    model = tilewright.load(RANKER.parents[1] / "tests/bad-inputs/good.pb", threads=1)
    inputs = {"dense": np.linspace(-1, 1, 120, dtype="f").reshape(30, 4), "ids": np.arange(30) % 10}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    handle = serve.run(on_ray.deployment(model, num_replicas=2, wait_s=0.05))
    requests = [{k: v[i : i + 1 + i % 3] for k, v in inputs.items()} for i in range(24)]
    bad = requests[0] | {"ids": np.int64([99999])}

    def check_handle():
        pending = [handle.run.remote(request) for request in [bad, *requests]]
        for answer, request in zip(pending[1:], requests, strict=True):
            right = model.run(request)["score"]
            np.testing.assert_allclose(answer.result()["score"], right, rtol=1e-5)
        with pytest.raises(tilewright.Error, match="99999"):
            pending[0].result()

    def post(body):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return 200, json.load(direct.open(f"http://127.0.0.1:{port}/", body.encode()))
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    check_handle()
    status, answer = post(json.dumps({k: v.tolist() for k, v in requests[1].items()}))
    assert status == 200, answer
    np.testing.assert_allclose(answer["score"], model.run(requests[1])["score"], rtol=1e-5)
    for body in ("{", "[]", "{}", '{"ids": [[1], []]}', '{"ids": null, "dense": 1}'):
        status, answer = post(body)
        assert status == 400 and answer["error"]

    actors = ray.util.list_named_actors(all_namespaces=True)
    ray.kill(ray.get_actor(**next(a for a in actors if a["name"].startswith("SERVE_REPLICA"))))
    check_handle()

    echo = tilewright.load(identity_file(tmp_path, "string", "[N]"), threads=1)
    handle = serve.run(on_ray.deployment(echo))
    assert handle.run.remote({"x": [b"a\0", b"\0"]}).result()["y"].tolist() == [b"a\0", b"\0"]
    assert post(json.dumps({"x": ["a\0"]})) == (200, {"y": ["a\0"]})
    serve.shutdown()


def test_the_page_on_ranking_models_ends_in_a_deployment(ray, cli, tmp_path, monkeypatch):
    from ray import serve

    monkeypatch.chdir(tmp_path)
    names = {}
    ranking_page.run_blocks(ranking_page.BEFORE_RAY, names, cli)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    del names["scores"]
    ranking_page.run_blocks(ranking_page.WITH_RAY, names, cli)
    serve.shutdown()
    ranking_page.assert_tensorflows_scores(names)
