"""Bytes to text. These also fail if a release of chardet changes its choices."""

import gzip
import tarfile

import pytest

from scalemark.importers import text

HOSTS = "host,ips\nZürich,5\n"
LONG = HOSTS * 60_000  # over a megabyte
WESTERN = ["é", "Übersicht\nL4\n", HOSTS, "card;price\nA100;€2.50\nH100;€4.10\nL4;0,80 €", "cpu,ips\nIntel® Xeon®,5\n"]
WESTERN += ["gpu;µs\nV100;12\n", "gpu;ips\n8\xd7V100;12\n", "gpu;ips\nA100;1\xa0234,5\n", "€/h;ips\n1;2\n"]
OTHERS = ["", "#\n", "北京,5\n", "✓ 100%|██████|\n", "🚀 go\n", "\x1b[1;32mŁódź\x1b[0m\n", "encoding=cp1252 Zürich\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("content", WESTERN + OTHERS)
def test_unicode_with_a_bom(write, content, encoding):
    assert text.whole(write(f"\ufeff{content}".encode(encoding))) == content


@pytest.mark.parametrize("content", WESTERN + OTHERS)
def test_utf8_without_a_bom(write, content):
    assert text.whole(write(content)) == content


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("content", ["gpu,ips\nV100,1\n", HOSTS, "gpu,price\nA \u2013 B,€5\n", "host,ips\n北京,5\n"])
def test_utf16_without_a_bom(write, content, encoding):
    assert text.whole(write(content.encode(encoding))) == content


@pytest.mark.parametrize("content", WESTERN)
def test_windows_1252(write, content):
    assert text.whole(write(content.encode("cp1252"))) == content


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (LONG.encode() + b"caf\xe9,6\n", f"{LONG}caf\ufffd,6\n"),
        (b"plain\n" * 200_000 + HOSTS.encode() + b"\xe9\n", "plain\n" * 200_000 + f"{HOSTS}\ufffd\n"),
        (HOSTS.encode() + b"Z\xc3", f"{HOSTS}Z\ufffd"),
        (f"{HOSTS}Zu".encode("utf-16")[:-1], f"{HOSTS}Z\ufffd"),
    ],
    ids=["after-utf8", "after-ascii", "cut-utf8", "cut-utf16"],
)
def test_a_late_stray_byte_or_a_cut_character_spoils_only_itself(write, content, expected):
    assert text.whole(write(content)) == text.whole(write(gzip.compress(content))) == expected


@pytest.mark.xfail(strict=True, reason="chardet takes UTF-8 with a stray byte in its first megabyte for Windows-1252")
@pytest.mark.parametrize("template", [b"%scaf\xe9,6\n", b"\xef\xbb\xbfcaf\xe9\n%s", b"title\x81\n%s", b"caf\xe9\n%s"])
def test_an_early_stray_byte_spoils_only_itself(write, template):
    assert HOSTS in text.whole(write(template % HOSTS.encode()))


def test_windows_1252_that_starts_like_utf8(write):
    content = "gpu;ips\nCAFÉ\xa0A;1\nZürich;2\n"
    assert text.whole(write(content.encode("cp1252"))) == content


@pytest.mark.parametrize("content", ["50%\b\b\b" * 40 + HOSTS, "x" * 600 + "\0" * 300 + HOSTS])
def test_a_log_with_many_control_characters(write, content):
    assert text.whole(write(content)) == content


def test_two_hosts_stay_two_in_windows_1252(read):
    table = "note;host;gpus;images_per_second\nCAFÉ\xa0A;Zürich;1;2400\nb;Zärich;1;1200\n"
    assert [result.system["hosts"] for result in read(table.encode("cp1252"))] == [["Zürich"], ["Zärich"]]


@pytest.mark.parametrize("template", [b"host,ips\ncaf\xe9,4\n%s", b"host,ips\n%scaf\xe9,4\n"])
def test_a_table_that_mixes_encodings_keeps_its_figures_and_its_hosts_apart(read, template):
    results = read(template % "Zürich,5\nZärich,6\n".encode())
    assert sorted(result.ips for result in results) == [4, 5, 6]
    assert len({host for result in results for host in result.system["hosts"]}) == 3


def test_an_archive_is_refused_with_the_fix(write, tmp_path):
    with tarfile.open(tmp_path / "logs.tar", "w") as archive:
        archive.add(write(HOSTS), "hosts.csv")
    with pytest.raises(text.Unrecognised, match=r"Unpack an archive.*UTF-8"):
        text.whole(tmp_path / "logs.tar")
