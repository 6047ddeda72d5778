import re
import time

from sparkrel.spark import progress


def test_progress_never_falls_and_gives_the_time_left(cluster, caplog, monkeypatch):
    monkeypatch.setattr(progress, "REPORT_SECONDS", 0.05)
    with caplog.at_level("INFO", "sparkrel"), progress.Stages(cluster.context)("predict"), progress.portion(0.5):
        for wave in range(2):
            with progress.portion(1 / (2 - wave)):
                for _ in range(2):
                    cluster.context.parallelize([0.1] * 8, 8).foreach(time.sleep)
    shares = [int(share) for share in re.findall(r"predict: \d+ s, (\d+)% done, about \d+ s left", caplog.text)]
    assert shares == sorted(shares)
    assert 0 < shares[0] < 25 < shares[-1] <= 50
    assert progress.Progress(0.2, 0.3).describe(100, 0.5) == "100 s, 25% done, about 5 min left"
