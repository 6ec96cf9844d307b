import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark.config import grammar, overrides
from scalemark.config.compose import compose
from scalemark.errors import BadInput
from support.cli import scalemark


def settings(*arguments, **options):
    return [point.settings.flat() for point in compose(list(arguments), multirun=True, **options).points]


def test_a_sweep_is_the_product_of_its_axes_in_order():
    points = settings("gpus=1,2", "data=synthetic,dali", "data.workers=3")
    assert [(p["gpus"], p["data"], p["data.workers"]) for p in points] == [
        (1, "synthetic", 3),
        (1, "dali", 3),
        (2, "synthetic", 3),
        (2, "dali", 3),
    ]


def test_hydras_sweep_grammar_and_interpolation_work():
    points = settings("gpus=range(1,3)", "tuning=glob(st*)", "batch=${gpus}", "devices=[4,5]")
    assert [(p["batch"], p["tuning.channels_last"], p["devices"]) for p in points] == [
        (n, False, [4, 5]) for n in (1, 2)
    ]


def test_names_may_be_typed_in_any_case():
    (point,) = settings("gpu=H100", "precision=BF16", "model=ResNet50")
    assert (point["gpu"], point["precision"], point["model"]) == ("h100", "bf16", "resnet50")


def test_a_study_sweeps_and_the_command_line_wins():
    assert [p["data"] for p in settings("study=quick")] == ["synthetic", "dali"]
    assert [(p["data"], p["gpus"]) for p in settings("study=quick", "data=imagenet", "gpus=3")] == [("imagenet", 3)]


def test_users_add_options_in_a_folder_of_their_own(tmp_path):
    folder = tmp_path / "ma conf (1)"
    (folder / "gpu").mkdir(parents=True)
    (folder / "study").mkdir()
    (folder / "gpu/mine.yaml").write_text("\ufeffname: mine\r\nmatch: RTX\r\nbatch: 32\r\n")
    (folder / "study/big.yaml").write_text(
        "# @package _global_\nsteps: 7\nhydra: {sweeper: {params: {batch: [8, 16]}}}"
    )
    request = compose(["study=big", "gpu=mine"], config_dir=folder)
    assert [(p.settings.batch, p.settings.steps) for p in request.points] == [(8, 7), (16, 7)]
    assert request.profiles[0].matches("GeForce RTX 4090")


@pytest.mark.parametrize("text", ["nmae: x", "name: [", "- a list", "name: x\nmatch: '('", "name: x\nbatch: many"])
def test_a_malformed_option_file_is_bad_input(tmp_path, text):
    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu/mine.yaml").write_text(text)
    with pytest.raises(BadInput):
        compose(["gpu=mine"], config_dir=tmp_path)


def test_the_command_line_beats_a_studys_dotted_keys(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/2026.yaml").write_text("# @package _global_\ndefaults: [override /data: dali]\ndata.workers: 7")
    assert [(p["data"], p["data.workers"]) for p in settings("study=2026", config_dir=tmp_path)] == [("dali", 7)]
    assert settings("study=2026", "data.workers=3", config_dir=tmp_path)[0]["data.workers"] == 3


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("study/mine", "steps: 3", "@package"),
        ("study/mine", "# @package _global_\ndata: dali", "hydra.sweeper.params"),
        ("study/mine", "# @package _global_\ndata: {name: dali}", "hydra.sweeper.params"),
        ("data/dali", "name: dali", "Rename it"),
    ],
)
def test_an_option_file_that_would_not_do_what_it_says_is_refused(tmp_path, name, text, words):
    (tmp_path / name).parent.mkdir()
    (tmp_path / f"{name}.yaml").write_text(text)
    with pytest.raises(BadInput, match=words):
        settings(name.replace("/", "="), "data=imagenet", config_dir=tmp_path)


@pytest.mark.parametrize("path", ["~/x", "données", "x (1)", "a[0]", "it's", "2024", "a=b", "back\\", "{x}", "true"])
def test_paths_work_as_typed(path):
    (point,) = settings("data=dali", f"data.root={path}", f"store={path}")
    assert point["data.root"] == point["store"] == path


def test_a_comma_sweeps_roots_unless_it_is_part_of_a_real_path(tmp_path):
    assert [p["data.root"] for p in settings("data=dali", "data.root=/nvme/a b,/nfs/é")] == ["/nvme/a b", "/nfs/é"]
    (tmp_path / "a,b").mkdir()
    assert [p["data.root"] for p in settings("data=dali", f"data.root={tmp_path}/a,b")] == [f"{tmp_path}/a,b"]


def test_the_root_defaults_to_imagenet_dir(monkeypatch):
    monkeypatch.setenv("IMAGENET_DIR", "/data/image net")
    assert settings()[0]["data.root"] == "/data/image net"
    assert settings("data.root=null")[0]["data.root"] is None
    monkeypatch.setenv("IMAGENET_DIR", "")
    assert settings()[0]["data.root"] is None


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1))
def test_quoting_keeps_any_text(text):
    assert grammar.value_of(f"store={grammar.quoted(text)}") == text


@given(st.sampled_from(["gpus", "store", "devices", "~gpus"]), st.text("01a,[](){}$'\"\\ =~.:-é", max_size=12))
def test_any_argument_is_read_or_refused_cleanly(key, text):
    try:
        axis = overrides.parse(f"{key}={text}", {}, multirun=True)
    except BadInput as error:
        assert "\n" not in str(error)
    else:
        assert axis.values


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("gpus=0", "gpus=0 is not valid"),
        ("gpus=1,2,-4", "gpus=-4"),
        ("gpus=1.5", "whole number"),
        ("gpus=true", "whole number"),
        ("batch=-1", "batch=-1"),
        ("steps=0", "steps=0"),
        ("timeout=nan", "timeout=nan"),
        ("devices=[0,0]", "different GPU indices"),
        ("devices=0,1", "such as [4,5,6,7]"),
        ("precision=fp4", "The options: auto, bf16"),
        ("data=dail", "Did you mean dali?"),
        ("stpes=2", "Did you mean steps?"),
        ("+batch_size=2", "Did you mean batch?"),
        ("data.wrkers=2", "data.workers"),
        ("data.root=/data", "Add data=dali"),
        ("phase=eval", "needs weights"),
        ("weights=DEFAULT", "Add phase=eval"),
        ("gpus=1 gpus=2", "given twice"),
        ("gpus=", "no value"),
        ("gpus=1,", "Cannot read"),
        ("8", "not KEY=VALUE"),
        ("~gpus", "cannot be removed"),
        ("batch=${nothing}", "nothing"),
        ("gpus=3 global_batch=8", "multiple of 3"),
        ("gpus=2 batch=3 global_batch=8", "disagree"),
        ("data=dali data.workers=0", "DALI"),
        ("tracking=online,offline", "whole sweep"),
        ("hydra/launcher=joblib", "one at a time"),
        ("seed=range(1000000000)", "more than 2,000"),
        ("seed=range(100) batch=range(1,100)", "more than 2,000"),
    ],
)
def test_bad_input_gets_one_clear_line(arguments, words):
    with pytest.raises(BadInput) as caught:
        settings(*arguments.split())
    assert words in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "gpus=1,2"], "Add -m"),
        (["run", "-m", "gpu=cpu", "model=resnet50,resnet5O"], "Did you mean resnet50?"),
        (["run", "gpu=cpu", "model=inception_v3", "image_size=32"], "Its own size is 299"),
        (["run", "-m", "data=synthetic,dali", "data.root=nowhere"], "does not exist"),
        (["run", "store=/dev/null/x"], "not a folder that you can write to"),
        (["report", "--store", "nowhere"], "no store"),
        (["report", "--store", "/usr"], "no store"),
        (["frobnicate"], "--help"),
    ],
)
@pytest.mark.integration
def test_bad_input_exits_2_before_anything_starts(tmp_path, arguments, words):
    done = scalemark(*arguments, cwd=tmp_path)
    assert (done.returncode, done.text.count("\n")) == (2, 1)
    assert words in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_users_gpu_profile_replaces_the_built_in_one_of_its_name(tmp_path):
    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu/rtx4090.yaml").write_text("name: rtx4090\nmatch: RTX 4090\nbatch: 77")
    assert compose(["gpu=rtx4090"], config_dir=tmp_path).first.gpu.batch == 77
    assert [each.batch for each in compose([], config_dir=tmp_path).profiles if each.name == "rtx4090"] == [77]
