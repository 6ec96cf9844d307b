"""The manual says what the product does."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import scalemark
from scalemark.cli import main
from scalemark.driver import interrupts
from support.cli import TINY, records, rows
from support.made import pictures

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCKS = re.findall(r"```sh\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL)
COMMANDS = [shlex.split(line, comments=True) for block in BLOCKS for line in block.splitlines()]


def test_the_generated_references_are_current():
    for name, text in runpy.run_path(ROOT / "scripts/reference.py")["pages"]().items():
        assert PAGES[ROOT / "docs" / name] == text, "Run `make docs`."


def test_every_link_leads_somewhere_and_every_page_is_in_the_readme():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            assert target.exists() and (not anchor or anchor in anchors), (page.name, file, anchor)
        assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[ROOT / "README.md"]


def test_every_page_that_the_code_names_exists():
    files = [
        ROOT / "Makefile",
        *(path for top in ("src", "analysis", "scripts") for path in (ROOT / top).rglob("*.py")),
    ]
    named = {ROOT / page for path in files for page in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named and named <= PAGES.keys()


def test_the_public_python_names(capsys):
    assert main(["run", "gpus=none"]) == 2 and "gpus=none is not valid" in capsys.readouterr().err
    assert re.fullmatch(r"\d+\.\d+\.\d+", scalemark.__version__)


@pytest.mark.integration
def test_the_readmes_commands_run(tmp_path, monkeypatch):
    """The first sweep runs, small. Others, which take minutes or a cluster, go as far as their plan or settings."""
    pytest.importorskip("nvidia.dali")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(interrupts, "install", lambda: None)
    images = pictures(tmp_path / "imagenet/train", ["red", "green"], each=4).parent
    shutil.copytree(ROOT / "tests/importers/output", tmp_path / "old-logs")
    (tmp_path / "config.json").write_text('{"parameters": {"exp.framework": "pytorch", "exp.model": "resnet50"}}')
    (tmp_path / "prices.csv").write_text("device,price_per_hour\nH100,3\n")
    (tmp_path / "quotes.csv").write_text("vendor,device,gpus,price_per_hour\nacme,H100,8,24\nbolt,A100,8,12\n")
    for vendor, card, rate in [("acme", "H100", 400_000), ("bolt", "A100", 150_000)]:
        (tmp_path / "rates.csv").write_text(f"model,device,gpus,seq_len,tokens/s\nllama_1b,{card},8,2048,{rate}\n")
        assert main(["import", "rates.csv", "--store", f"{vendor}/mlruns"]) == 0
    assert main(["import", "rates.csv"]) == 0  # in place of the user's own model, which is not run
    small = [f"{key}={value}" for key, value in TINY.items() if key != "tracking"]
    swept = False
    for name in ("old.sif", "new.sif"):
        (tmp_path / name).touch()
    for words in COMMANDS:
        words = [word.replace("/data/imagenet", str(images)) for word in words]
        if words[0] == "source":
            assert words[1] == ".venv/bin/activate"
            continue
        if words[0] == "make":  # these would install, serve or run this test
            recipe = subprocess.check_output([*words, "-n"], cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)
            if words[1] != "analysis":
                continue
            words = ["scalemark", *recipe.split("scalemark")[-1].split()]
        arguments = ["run", *words[3:]] if words[:3] == ["python", "-m", "src.train"] else words[1:]
        if arguments[0] == "run" and not swept:
            swept = True
            arguments = [re.sub(r"^gpus=.*", "gpus=1,2", word) for word in arguments if "repeats=" not in word] + small
        elif arguments[0] == "run":
            arguments += ["--cfg", "job"]
        elif arguments[0] in ("diagnose", "accept", "check", "fabric", "soak", "dlbs"):
            arguments += ["dry_run=true", *small]
        assert main(arguments) == (3 if arguments[0] == "history" else 0), words  # one sweep has no past
    measured = [row for row in rows(tmp_path / "reports/scaling.csv") if row["source"] == "measured"]
    assert [(row["data"], row["gpus"]) for row in measured] == [("dali", "1"), ("dali", "2")]
    assert {run["source"] for run in records(tmp_path / "mlruns")} == {"measured", "imported"}
