from trivet import diff


def test_a_label_shows_and_data_does_not():
    old, new = ({("metadata", "labels", "tier"): each, ("data", "tier"): each} for each in ("gold", "iron"))
    assert sorted(diff.describe(old, new)) == [
        '~ data.tier: changed, to "REDACTED"',
        '~ metadata.labels.tier: "gold" -> "iron"',
    ]
