"""Options from a TOML file or a dictionary."""

import json
import shutil

import numpy as np
import pytest

from small_models import GOOD, GOOD_INPUTS, assert_good_score, good_inputs, identity_file


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "config.toml"
        path.write_text(text, encoding)
        return path

    return write


def stages_in(folder):
    return {path.stem[3:] for path in folder.iterdir()}


def test_paths_start_from_the_file(cli, config, tmp_path):
    shutil.copy(GOOD_INPUTS, tmp_path / "in.npz")
    text = 'version = 1\ndump-ir = "ir"\n[run]\ninputs = "in.npz"\nsave = "out.npz"'
    cli("run", GOOD, "--config", config(text))
    assert_good_score(np.load(tmp_path / "out.npz"))
    assert "fold_constants" in stages_in(tmp_path / "ir")


@pytest.mark.parametrize(
    ("text", "flags", "optimised"),
    [
        ("opt_level = 0", [], False),
        ("opt_level = 0", ["-O1"], True),
        ("opt_level = 1\n[run]\nopt_level = 0", [], False),
        ("opt_level = 1\n[bench]\nopt_level = 0", [], True),
        ("[run]\nopt_level = 1", ["-O0"], False),
    ],
)
def test_flags_win_over_a_command_table_and_that_over_the_top(
    cli, config, tmp_path, text, flags, optimised
):
    ir = tmp_path / "ir"
    cli("run", GOOD, "--inputs", GOOD_INPUTS, "--dump-ir", ir, "--config", config(text), *flags)
    assert ("fold_constants" in stages_in(ir)) == optimised


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shapes_and_switches(cli, config, tmp_path, encoding):
    model = identity_file(tmp_path, shape="[N, M]")
    path = config('shapes = { x = ["N", 7] }\r\n[inspect]\r\njson = true\r\n', encoding)
    for flags, shape in ([], [-1, 7]), (["--shape", "x=2,3"], [2, 3]):
        shown = json.loads(cli("inspect", model, "--config", path, *flags).stdout)
        assert shown["inputs"][0]["shape"] == shape


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("\ntreads = 2", ["line 2", "unknown key 'treads'", "'threads'"]),
        ("[bench]\nbatches = [1]", ["line 2", "'batch'"]),
        ("batch = 1", ["[bench]"]),
        ('threads = "2"', ["without quotes"]),
        ("threads = 2.0", ["2.0", "whole number"]),
        ("relaxed_math = 1", ["true or false"]),
        ("tile_bytes = 1\ntile-bytes = 2", ["line 2", "twice"]),
        ("new_option = 1\nversion = 2", ["line 2", "later Tilewright"]),
        ("device = cpu", ["line 1, column 10"]),
        ("threads = 1\n[[", ["line 2"]),
        ("[.a]", ["line 1"]),
        ("a." * 5000 + "a = 1", ["line 1"]),
        ("a = " + "[" * 5000, ["line 1"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_placed_and_explained(cli, config, text, phrases):
    error = cli("inspect", GOOD, "--config", config(text), status=2).stderr
    assert all(phrase in error for phrase in ["config.toml", *phrases]), error


def test_python_takes_a_file_or_a_dictionary_and_keywords_win(tilewright, config, tmp_path):
    settings = {"opt_level": np.int64(0), "dump_ir": tmp_path / "a", "outputs": ("score",)}
    assert_good_score(tilewright.load(GOOD, config=settings).run(good_inputs()))
    assert "fold_constants" not in stages_in(tmp_path / "a")
    tilewright.load(GOOD, config=config('opt_level = 0\ndump_ir = "b"'), opt_level=3)
    assert "fold_constants" in stages_in(tmp_path / "b")


def test_python_refuses_a_bad_dictionary(tilewright):
    endless = {}
    endless["shapes"] = endless
    for settings, phrase in [
        ({"treads": 2}, "config: unknown key 'treads'"),
        ({"threads": True}, "whole number"),
        ({1: 2}, "strings as keys"),
        (endless, "holds itself"),
        (3, "TOML file"),
    ]:
        with pytest.raises(tilewright.Error, match=phrase):
            tilewright.load(GOOD, config=settings)
