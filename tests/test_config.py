from sparkrel.config import resolve


def test_flags_override_pairs_which_override_the_file(tmp_path):
    (tmp_path / "a.toml").write_text("\ufeff[model]\nrank = 1\nseed = 1\niterations = 1\n", encoding="utf-8")
    model = resolve(
        {"config": tmp_path / "a.toml", "settings": {"model.seed": "2", "model.rank": "2"}, "rank": 3}
    ).model
    assert (model.iterations, model.seed, model.rank) == (1, 2, 3)
