"""The package as a guest in somebody's process: other frameworks, fork, signals and idleness."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from small_models import BAD_INPUTS, identity_file, onnx_file

RANKER = Path(__file__).resolve().parents[2] / "examples/ranker"

# Enough rows that the workers take part.
SCORING = f"""
import os, signal, threading, time
import numpy as np

def load():
    import tilewright
    return tilewright.load("{RANKER}/model.pb", threads=2)

def score(model):
    inputs = {{k: np.repeat(v, 32, 0) for k, v in np.load("{RANKER}/inputs_b4.npz").items()}}
    expected = np.repeat(np.load("{RANKER}/expected_b4.npz")["predicts"], 32, 0)
    np.testing.assert_allclose(model.run(inputs)["predicts"], expected, rtol=1e-3, atol=1e-4)
"""


def in_new_process(script):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", SCORING + textwrap.dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "order", ["tilewright, tensorflow, onnxruntime", "onnxruntime, tensorflow"]
)
def test_beside_other_frameworks(order):
    in_new_process(f"""
        import {order}
        score(load())
        assert tensorflow.function(lambda x: x * 2 + 1, jit_compile=True)(tensorflow.ones(1)) == 3
        onnxruntime.InferenceSession("{BAD_INPUTS}/good.onnx")
    """)


def test_child_of_fork_runs_and_compiles_while_the_parent_is_busy():
    in_new_process(f"""
        import tilewright
        model, finished = load(), threading.Event()
        score(model)  # Python's own locks do not survive a fork in the middle of an import.
        def keep_busy():
            while not finished.is_set():
                score(model)
        threading.Thread(target=keep_busy).start()
        try:
            for _ in range(4):
                time.sleep(0.02)
                if os.fork() == 0:
                    signal.alarm(100)
                    status = 1
                    try:
                        score(model)
                        tilewright.load("{BAD_INPUTS}/good.pb")
                        status = 0
                    finally:
                        os._exit(status)
                assert os.wait()[1] == 0
        finally:
            finished.set()
    """)


@pytest.mark.parametrize(
    "options",
    [{"device": "cuda"}, {"device": "cuda", "memory_budget": "1MB"}, {"device": "opencl"}],
    ids=str,
)
def test_child_of_fork_is_refused_the_gpu_of_its_parent(fake, options):
    in_new_process(f"""
        import gc, pytest, tilewright
        path, feed = "{BAD_INPUTS}/good.onnx", dict(np.load("{BAD_INPUTS}/inputs-good.npz"))
        def succeeds_in_child(work):
            if os.fork() == 0:
                signal.alarm(100)
                status = 1
                try:
                    work()
                    status = 0
                finally:
                    os._exit(status)
            return os.wait()[1] == 0
        def refused():
            global model
            with pytest.raises(tilewright.Error, match="(?s)forked process cannot use.*spawn"):
                model.run(feed)
            with pytest.raises(tilewright.Error, match="forked process cannot use"):
                tilewright.load(path, **{options}).run(feed)
            del model
            gc.collect()
            tilewright.load(path).run(feed)

        assert tilewright.get_device() == "GPU"  # Asking starts no driver.
        assert succeeds_in_child(lambda: tilewright.load(path, **{options}).run(feed))
        model = tilewright.load(path, **{options})
        before = model.run(feed)["score"]
        assert succeeds_in_child(refused)
        np.testing.assert_array_equal(model.run(feed)["score"], before)
    """)


def test_models_share_workers_that_sleep_when_idle():
    in_new_process("""
        import pickle
        def sleepers():
            "How often each other thread has been switched out, once all of them sleep."
            others = set(os.listdir("/proc/self/task")) - before
            while True:
                states = {task: open(f"/proc/self/task/{task}/status").read() for task in others}
                if all("(sleeping)" in state for state in states.values()):
                    return {task: s[s.index("voluntary_ctxt") :] for task, s in states.items()}
                time.sleep(0.05)
        before = set(os.listdir("/proc/self/task"))
        model = load()
        for copy in [model, *(pickle.loads(pickle.dumps(model)) for _ in range(3))]:
            score(copy)
        time.sleep(0.1)
        first = sleepers()
        time.sleep(0.3)
        assert len(first) == 1 and sleepers() == first, first
    """)


def test_ctrl_c_stops_a_compilation_and_an_endless_loop(tmp_path):
    graph = """g (bool go, float[1] x) => (float[1] y) {
        y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity(c)  w = Neg(v)
        }>
    }"""
    in_new_process(f"""
        import tilewright
        def interrupted(work):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                work()
            except KeyboardInterrupt:
                return True
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = tilewright.load("{onnx_file(tmp_path, graph)}")
        assert interrupted(lambda: model.run({{"go": np.array(True), "x": np.float32([1])}}))
        assert model.run({{"go": np.array(False), "x": np.float32([1])}})["y"] == 1
        stages = "{tmp_path}/ir"
        assert interrupted(lambda: tilewright.load("{RANKER}/model.pb", dump_ir=stages))
        assert not os.path.exists(stages) or "native" not in str(os.listdir(stages))
    """)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_inputs(tilewright, tmp_path):
    model = tilewright.load(identity_file(tmp_path))
    whole = np.arange(12, dtype=np.float32).reshape(3, 4)
    for x in (whole.reshape(6, 2), whole[:, ::2]):
        np.testing.assert_array_equal(model.run({"x": OnlyDLPack(x)})["y"], x)
