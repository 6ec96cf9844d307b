"""Files that hold more than a list of hosts."""

import pytest

from scalemark.driver.launch import hosts
from scalemark.errors import BadInput


@pytest.mark.parametrize(
    "text", ["10.0.0.1 n1\n10.0.0.2 n2", "hostname,gpus\nn1,8", "NODELIST\nn[1-2]", "n1,8\nn2,8", "host gpus\nn1 8 64"]
)
def test_headings_counts_and_aliases_are_not_taken_for_hosts(text):
    with pytest.raises(BadInput, match="Write"):
        hosts.parse(text, "it")


@pytest.mark.parametrize("text", ["10.0.0.1 slots=8\n10.0.0.2 slots=8", "10.0.0.1 10.0.0.2", "nodes-1\nnodes-2"])
def test_addresses_and_names_like_headings_are_hosts(text):
    assert len(hosts.parse(text, "it").names) == 2


@pytest.mark.parametrize("text", ["me@n[1-2]:4", "me@n1 4\nme@n2 slots=4", "me@n1:4, me@n2:4"])
def test_only_ssh_takes_a_user(text):
    assert hosts.parse(text, "it", ssh=True) == hosts.HostList(("me@n1", "me@n2"), 4)
    with pytest.raises(BadInput, match="launcher=ssh"):
        hosts.parse(text, "it")


@pytest.mark.parametrize(
    "text", ["n1:22", "me@n1:40122", "ssh me@n1\nssh me@n2", "Host n1\n  User me", "-v@n1", "me@-v", "@n1", "me@"]
)
def test_ports_options_and_pasted_commands_are_not_taken_for_ssh_hosts(text):
    with pytest.raises(BadInput):
        hosts.parse(text, "it", ssh=True)
