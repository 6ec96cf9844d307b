"""`scalemark accept`."""

import json

from support.cli import scalemark, tiny


def test_a_card_that_is_not_as_ordered_is_named_before_anything_is_timed(tmp_path, h100):
    (tmp_path / "order.csv").write_text("device,nodes,gpu_memory_gb\nH200,1,141\n")
    settings = tiny(tmp_path / "store", "gpu=auto", "batch=4", "precision=fp32", "launcher=local")[2:]
    done = scalemark("accept", "--json", "--baseline=order.csv", *settings, env=h100, cwd=tmp_path)
    answer = json.loads(done.stdout)
    (cells,) = answer["grid"].values()
    assert done.returncode == 1 and list(cells.values()) == ["fail", *["not tested"] * 4], done.text
    assert "GPU-fake-5" in {each["uuid"] for each in answer["checks"] if each["verdict"] == "fail"}
