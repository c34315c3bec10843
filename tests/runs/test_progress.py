from rlzoo.runs import progress


def test_the_time_left_for_a_last_run_is_at_its_own_pace(monkeypatch, capsys):
    clock = [1000.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.RunDisplay(2, 100) as display:
        for second in range(41):
            clock[0] = 1000.0 + second
            if second < 25:
                for step in range(4 * second + 1, 4 * second + 5):
                    display.step("quick", {"step": step}, 0)
            elif second == 25:
                display.end("quick")
            display.step("slow", {"step": second + 1}, 0)
    # The slow run makes a step a second. The pace of both together would give 17 seconds.
    assert capsys.readouterr().err.splitlines()[-1].startswith("1/2 runs done, about 0:00:59 left | slow: step 41/100")
