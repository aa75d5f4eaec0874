"""The first run, with a stand-in for the slow download and conversion."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.backends.embedded import conversion, model
from gateway.core.errors import SetupError


@pytest.fixture
def conversions(tmp_path, monkeypatch):
    """The folders that were converted into."""
    folders = []

    def convert(config, weights, folder):
        folders.append(folder)
        (folder / "model.bin").write_text("whole")

    (tmp_path / "download").write_text("{}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "download")
    monkeypatch.setattr(conversion, "convert", convert)
    return folders


def test_an_interrupted_run_does_not_spoil_the_next(conversions, monkeypatch, capsys):
    def interrupted(config, weights, folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(conversion, "convert", interrupted)
        model.prepare()
    assert [file.name for file in model.prepare().iterdir()] == ["model.bin"]
    assert "Converting" in capsys.readouterr().err


def test_runs_at_the_same_time_convert_once(conversions, tmp_path):
    with ThreadPoolExecutor(4) as threads:
        [folder] = set(threads.map(lambda _: model.prepare(), range(4)))
    assert len(conversions) == 1
    assert folder.is_relative_to(tmp_path)


def test_a_failed_download_is_explained_without_its_url(conversions, monkeypatch):
    def fail(*_):
        raise ConnectionError("https://cdn.test/?signature=secret")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(SetupError, match="could not be downloaded") as caught:
        model.prepare()
    assert "secret" not in str(caught.value)
