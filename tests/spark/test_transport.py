import numpy as np
import psutil


def test_among_many_partitions_messages_go_through_groups_and_all_arrive(cluster, monkeypatch):
    monkeypatch.setattr("sparkrel.spark.transport.GROUP_PARTITIONS", 3)
    sent = cluster.context.parallelize(range(7), 7).flatMap(lambda sender: ((to, (to, sender)) for to in range(7)))
    arrived = cluster.shuffle(sent, 7)
    assert [sorted(part) for part in arrived.values().glom().collect()] == [
        [(to, n) for n in range(7)] for to in range(7)
    ]
    assert arrived.toDebugString().count(b"ShuffledRDD") == 2


def test_workers_map_a_broadcasts_arrays_and_keep_their_writes_to_themselves(cluster):
    value = {"odd": np.arange(3, dtype=np.int8), "none": np.empty((0, 2)), "rows": np.arange(4e6).reshape(-1, 4)}
    shared = cluster.broadcast(value | {"columns": value["rows"][:9].T, "strided": value["rows"][:9, ::2]})

    def look(_):
        rows = shared.value["rows"]
        total, (mapped,) = rows.sum(), [m for m in psutil.Process().memory_maps() if shared.handle._path in m.path]
        shared.value["odd"][0] = 9
        return total, rows.ctypes.data % 64, mapped.rss >= rows.nbytes, mapped.anonymous < 1 << 20

    assert cluster.context.parallelize(range(2), 2).map(look).collect() == [(value["rows"].sum(), 0, True, True)] * 2
    np.testing.assert_equal(shared.value, value | {"columns": value["rows"][:9].T, "strided": value["rows"][:9, ::2]})
