"""The chart library that each page carries."""

from unittest.mock import Mock

from mechground.report import embedding


def test_the_bundle_is_made_once_and_again_if_its_copy_is_damaged(tmp_path, monkeypatch):
    bundler, bundle = Mock(return_value="draw()"), embedding.vega_bundle.__wrapped__
    monkeypatch.setattr("vl_convert.javascript_bundle", bundler)
    monkeypatch.setattr(embedding, "user_cache_path", lambda name: tmp_path / name)
    assert (bundle(), bundle(), bundler.call_count) == ("draw()", "draw()", 1)
    [file] = tmp_path.glob("mechground/*.gz")
    for damaged in (b"", file.read_bytes()[:-3], b"other()"):
        file.write_bytes(damaged)
        assert bundle() == "draw()"
    assert bundler.call_count == 4
    monkeypatch.setattr(embedding, "user_cache_path", lambda name: file / name)  # not writable
    assert bundle() == "draw()"
