from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splatapp.config.files import Options, merge_options, parse_assignments, read_options, to_yaml
from splatapp.config.options import Config
from splatapp.core.errors import InputError


def from_file(tmp_path, content):
    path = tmp_path / "options.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return merge_options(read_options(path))


def test_later_layers_win():
    layers = (Options("file", {"steps": 1, "seed": 2, "holdout": 3}), parse_assignments(["seed=5", "sh-degree = 1"]))
    config = merge_options(*layers, Options("flags", {"steps": 9}))
    assert (config.steps, config.seed, config.holdout, config.sh_degree) == (9, 5, 3, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_type_them(tmp_path, encoding):
    text = "# café\r\nlr_means: 1e-4\r\nsteps: 30_000\r\n\r\nmax_gaussians: 1e6\r\nseed: 010\r\ncapture: 2024"
    text += "\r\nthreads:\r\n"
    config = from_file(tmp_path, text.encode(encoding))
    assert (config.lr_means, config.steps, config.max_gaussians, config.seed) == (1e-4, 30_000, 10**6, 10)
    assert (config.capture, config.threads) == (tmp_path / "2024", None)


def test_a_home_folder_is_expanded(tmp_path):
    assert from_file(tmp_path, "capture: ~/garden").capture == Path.home() / "garden"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("step: 5", "no option 'step'. Did you mean steps"),
        ("steps: 0", "steps is '0', but it should be greater than or equal to 1"),
        ("device:", "device is empty"),
        ("steps: 2.5", "steps is '2.5'"),
        ("steps: yes", "steps is 'yes'"),
        ("lr_means: nan", "lr_means is 'nan'"),
        ("device: gpu", "'auto', 'cpu' or 'cuda'"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("steps: [1, 2]", "line 1: an option takes one value"),
        ("steps: 1\n  seed: 2", "line 2: not valid YAML"),
        ("- steps", "expected lines of"),
        (b"\xff\x00\x01", "not valid YAML"),
        ("schema_version: 99", "Upgrade"),
        ("preset: qualty", "Did you mean quality"),
        ("device: gpu", "Did you mean cuda"),
        ("exposure: ture", "Did you mean true"),
        ("strategy: mcnc", r"Did you mean mcmc\?$"),
        ("sweeps:\n  seed: [0, 1]", "Did you mean sweep"),
        ("extend: a.yaml", "Did you mean extends"),
        ("sweep: {seed: [0, 1]}", "Start it with: splat sweep"),
        ("steps: 5\ntime_limit: 1m", "line 1 and .*line 2: steps and time_limit"),
        ("seed: !!python/object/apply:os.getpid []", "line 1: the tag !!python/object/apply:os.getpid is not allowed"),
        ("loss_options: {a: 1, a: 2}", "a is given twice"),
        ("loss_options: {a: .nan}", "not a finite decimal number"),
        ("loss_options: {a: 1e999}", "not a finite decimal number"),
        ("loss_options: 3", "loss_options is 3"),
        ("loss: mine.py", "file.py:Name"),
        ("capture: ''", "should be a path"),
        ("extends: absent.yaml", "line 1: extends names .*absent.yaml, but there is no such file"),
        ("extends: {a: b}", "extends takes a file"),
        ("extends: options.yaml", "cycle"),
        ("seed: 1\n\tsteps: 2", "Use spaces"),
        ("seed:\xa01\nsteps: 2".encode(), "no-break spaces"),
        ("loss_options: &a {a: *a}", "aliases"),
        ("seed: &a 1\nsteps: &a 2", "line 2: the anchor &a is defined twice"),
        ("loss_options: {<<: {a: 1}, b: 1, b: 2}", "b is given twice"),
        ("loss_options: {a: 0x1f}", "not a finite decimal number"),
        ("%YAML 1.3\n---\nseed: 1", "not valid YAML"),
        pytest.param("#" * (2**20 + 1), "over 1 MB", id="large"),
        ("densify_from: 2", "line 1: densify_from is '2', but it should be less than or equal to 1"),
        ("densify_untl: 0.5", "Did you mean densify_until"),
        ("densify_from: 0\ngrow_from: 0", "line 1 and .*line 2: densify_from and grow_from are two spellings"),
        pytest.param("loss_options: " + "[" * 600, "not valid YAML", id="deep"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
            "aliases",
            id="bomb",
        ),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as caught:
        from_file(tmp_path, content)
    assert "options.yaml" in str(caught.value)


@pytest.mark.parametrize(("assignment", "message"), [("steps", "KEY=VALUE"), ("holdout=1", "every photo")])
def test_bad_assignments(assignment, message):
    with pytest.raises(InputError, match=message):
        merge_options(parse_assignments([assignment]))


def test_a_written_config_reads_back(tmp_path):
    config = Config(capture=tmp_path / "é: #1", steps=7, lr_means=1 / 3e5)
    assert from_file(tmp_path, to_yaml(config)) == config


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('_', '/')}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def test_a_file_wins_over_those_it_extends_and_paths_follow_the_file_that_states_them(tmp_path):
    write(
        tmp_path,
        base_first="seed: 1\nsteps: 5\nholdout: 2\ncapture: ../garden\nloss: mine.py:Mine\nsweep: {seed: [1]}",
        second="seed: 2\nsh_degree: 1\ninit: ~/points.ply",
    )
    config = from_file(tmp_path, "extends: [base/first.yaml, second.yaml]\nsh_degree: 0\ntime_limit: 1m\nsweep:")
    assert (config.seed, config.sh_degree, config.holdout, config.steps, config.time_limit) == (2, 0, 2, None, 60)
    assert (config.capture, config.init) == (tmp_path / "garden", Path.home() / "points.ply")
    assert config.loss == f"{tmp_path / 'base' / 'mine.py'}:Mine"


def test_an_inherited_mistake_names_its_own_file(tmp_path):
    write(tmp_path, base="seed: 1\nsteps: many")
    with pytest.raises(InputError, match=r"base\.yaml, line 2: steps is 'many'"):
        from_file(tmp_path, "extends: base.yaml")


def test_a_cycle_is_spelled_out_and_a_ladder_of_diamonds_is_read_once(tmp_path):
    write(tmp_path, a="extends: b.yaml", b="extends: ./a.yaml")
    with pytest.raises(InputError, match=r"options.yaml -> a.yaml -> b.yaml -> a.yaml"):
        from_file(tmp_path, "extends: a.yaml")
    write(tmp_path, f30="seed: 4", **{f"f{n}": f"extends: [{f'f{n + 1}.yaml, ' * 5}]" for n in range(30)})
    assert from_file(tmp_path, "extends: f0.yaml").seed == 4


def test_assigned_paths_follow_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = merge_options(parse_assignments(["capture=.", "init=a/../b.ply", "strategy=s.py:S"]))
    assert (config.capture, config.init) == (tmp_path, tmp_path / "b.ply")
    assert config.strategy == f"{tmp_path / 's.py'}:S"


def test_plugin_options_have_the_types_that_they_look_like(tmp_path):
    text = "{a: 1e-4, b: 30_000, c: '1e-4', d: [010, -.5, true, ~, 1:30, 2024-01-02], e: &e {f: x}, g: {<<: *e, h: 1}}"
    options = from_file(tmp_path, f"loss: a.py:A\nloss_options: {text}").loss_options
    expected = {"a": 1e-4, "b": 30_000, "c": "1e-4", "d": [10, -0.5, True, None, "1:30", "2024-01-02"]}
    assert repr(options) == repr(expected | {"e": {"f": "x"}, "g": {"f": "x", "h": 1}})


@pytest.mark.parametrize("directive", ["", "%YAML 1.1\n---\n", "%YAML 1.2\n---\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[yes, No, ON, off, y, n, 'yes', !!str no]", [True, False, True, False, "y", "n", "yes", "no"]),
        ("[09, .5e3, 1_000e3, 0o17, 09_, 3_e5, -_1, =]", [9, 500.0, 1e6, "0o17", "09_", "3_e5", "-_1", "="]),
        ("{a:[0,1], b:, c:{d: 1}, e:f, g:}", {"a": [0, 1], "b": None, "c": {"d": 1}, "e:f": None, "g": None}),
        ("{<<: [{a: 1}, {a: 2, b: 2}], <<: {b: 3, c: 3}, 1: x}", {"b": 2, "c": 3, "a": 1, "1": "x"}),
    ],
)
def test_plugin_options_mean_what_they_did_in_the_first_release(tmp_path, directive, text, expected):
    config = from_file(tmp_path, f"{directive}masks: off\nloss: a.py:A\nloss_options:\n  x: {text}")
    assert (config.masks, repr(config.loss_options["x"])) == ("off", repr(expected))


def test_a_written_config_means_the_same_to_a_yaml_1_1_reader():
    written = to_yaml(Config(masks="off", lr_sh=1e-5, images="010"))
    assert written.startswith("schema_version: 1\n")
    assert {"masks: 'off'", "lr_sh: 1.0e-05", "images: '010'"} <= set(written.splitlines())


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["loss-options.b=1e-2", "loss_options.c.d-e=[1, x]"], {"a": 1, "b": 0.01, "c": {"d-e": [1, "x"]}}),
        (["loss_options={b: 3}", "loss=a.py:A"], {"a": 1, "b": 3}),
        (["loss_options.c=3", "loss=a.py:Other"], {"c": 3}),
        (["loss_options=null"], {}),
        (["loss=null"], {}),
    ],
)
def test_plugin_options_merge_until_the_plugin_changes(tmp_path, monkeypatch, assignments, expected):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, base="loss: a.py:A\nloss_options: {a: 1}\nloss_options.b: 2")
    assert merge_options(read_options(Path("base.yaml")), parse_assignments(assignments)).loss_options == expected


TEXTS = st.text(max_size=5) | st.sampled_from(["1e-4", "30_000", "09", "no", "null", "<<", "=", "0x1f", "a\x85b", "1."])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS


@given(options=st.dictionaries(TEXTS, SCALARS | st.lists(SCALARS, max_size=3), max_size=4))
def test_any_plugin_options_read_back(tmp_path_factory, options):
    folder = tmp_path_factory.getbasetemp()
    config = Config(loss=f"{folder / 'a.py'}:A", loss_options=options)
    assert repr(from_file(folder, to_yaml(config))) == repr(config)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("5m", 300), ("1.5h", 5400), ("1h30m", 5400)])
def test_durations(text, seconds):
    config = merge_options(Options("file", {"steps": 100}), Options("flags", {"time_limit": text}))
    assert (config.time_limit, config.steps) == (seconds, None)


@pytest.mark.parametrize("values", [{"time_limit": x} for x in ("", "soon", "1h30", "0", "-5m")] + [{"steps": 5}])
def test_bad_durations_and_two_endings(values):
    with pytest.raises(InputError, match="time_limit"):
        merge_options(Options("flags", {"time_limit": "5m"} | values))
