"""A table that release 0.1.0 imported has the same runs today, although more of its columns are understood."""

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
