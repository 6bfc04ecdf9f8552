"""`trivet lab drill`, for scenario tests."""

import json

SURVIVES = {"etcd": True, "api": True, "dns": None}
STOPS = {"etcd": False, "api": False, "dns": None}


def drilled(lab, *hosts, status=0):
    return json.loads(lab.command("drill", "--json", *hosts, status=status, timeout=1400).stdout)["trials"]


def assert_all(trials, hosts, outcome):
    assert [(each["lose"], each["how"]) for each in trials] == [(h, how) for h in hosts for how in ("kill", "cut")]
    for each in trials:
        assert each["predicted"] == each["observed"] == outcome
        assert (each["writes"]["answered"] > 0, each["writes"]["lost"]) == (True, 0)
