"""A table that an earlier release imported has the same runs today, although more of its columns are understood."""

import pytest

from scalemark.importers import detect

TABLE = "device,model,gpus,batch,seq_len,samples/s\nH100,bert,8,4,128,4000\nH100,bert,8,4,512,900\n"
OF_0_1 = ["table-e46226a0668b2a26", "table-6c5e3ca2cde76f4d"]
OF_0_2 = ["table-7a0965f52d44ffbb", "table-0923beb1a0a7ee71"]


def test_a_row_keeps_the_id_under_which_either_release_stored_it(write):
    path = write(TABLE, "seq.csv")
    for stored, expected in [(OF_0_1, OF_0_1), (OF_0_2, OF_0_2), ([], OF_0_2), (OF_0_1 + OF_0_2, OF_0_2)]:
        runs = detect.contents(path)
        for run in runs:
            run.keep_stored_id(stored)
        assert [run.id for run in runs] == expected


@pytest.mark.parametrize(
    ("table", "ids"),
    [
        ("node_num,gpus,ips\n2,16,5200\n", ["table-4b5932eed84252d1"]),
        ("model,ips\nsteady:Net,50\n", ["table-ae7fb29031990372"]),
        ("gpus,GBS,seq_len,samples/s,tokens/s/GPU\n8,64,128,80,1280\n", ["table-e8fa482812e94eb3"]),
        ("model,seq_len,tok/s\nm,2048,41000\n", ["table-3c3b80b2de899582"]),
        (
            "## FP32\n|gpus|ips|\n|1|400|\n## FP16\n|gpus|ips|\n|1|900|\n",
            ["table-025377fc3f8a8474", "table-67b13e93cd74f9e9"],
        ),
        ("when,ips,gpus\n2 Mar 2026,5,1\n", ["table-769ade249d7a3212"]),
    ],
)
def test_a_table_that_0_2_stored_is_corrected_and_not_added_again(write, table, ids):
    """The ids are those that release 0.2.0 gave."""
    runs = detect.contents(write(table, "t.csv"))
    for run in runs:
        run.keep_stored_id(ids)
    assert [run.id for run in runs] == ids
