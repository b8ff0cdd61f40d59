def test_the_demo_shows_old_classes_coming_back(demo):
    folder, printed = demo
    raw, table, realigned = ([*map(float, row.split()[-3:])] for row in printed.splitlines()[-3:])
    assert raw[0] < table[0] and raw[0] + 5 < realigned[0] and realigned[2] > 80
    rows = (folder / "digits.csv").read_text().splitlines()
    assert len(rows) - 1 == len(list(folder.glob("digits-test/*/*.png")))
