"""A short run of the drill: SIGKILL during intake, retries and a replay, with every letter accounted for."""

import json

import pytest

from drill import FAULTS, drill

ROUNDS = 2


@pytest.mark.timeout(400)
def test_kills_lose_no_letter(request, engine, new_desk):
    node = request.getfixturevalue("node") if engine == "rabbitmq" else None
    report = drill(new_desk(on=node), node, ROUNDS, seed=4)
    print(json.dumps(report))
    assert {fault: report[fault] for fault in FAULTS} == dict.fromkeys(FAULTS, 0)
    assert report["confirmed"] > 0
    assert sum(report["kills"].values()) == 2 * ROUNDS
