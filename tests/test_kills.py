from support.kills import kill_repeatedly


def test_a_server_killed_again_and_again_loses_and_doubles_nothing(tmp_path):
    """`make kills` does the same a hundred times."""
    report = kill_repeatedly(tmp_path, kills=10, seed=1)
    assert min(report.checked, 10 * report.typed_offline) > 100
