from unittest import mock

import pytest
import safetensors.torch
import torch

from splatapp.core.errors import InputError
from splatapp.formats.checkpoint import DamagedCheckpointError, list_checkpoints, open_checkpoint, write_checkpoint

PARTS = [{"x": torch.arange(100.0)}, {"x": torch.ones(3)}]


def test_round_trip_and_order(tmp_path):
    for step in (20_000_000, 5, 300):
        write_checkpoint(tmp_path, step, {"step": step}, PARTS)
    opened = [open_checkpoint(folder) for folder in list_checkpoints(tmp_path)]
    assert [checkpoint.state["step"] for checkpoint in opened] == [20_000_000, 300, 5]
    torch.testing.assert_close(list(opened[0].read_parts()), PARTS)


def test_a_failed_write_leaves_only_what_was_there(tmp_path):
    def failing():
        yield PARTS[0]
        raise OSError(28, "No space left on device")

    good = write_checkpoint(tmp_path, 1, {}, PARTS)
    with pytest.raises(OSError, match="No space"):
        write_checkpoint(tmp_path, 1, {}, failing())
    assert list(tmp_path.iterdir()) == [good] and len(open_checkpoint(good).parts) == 2


@pytest.mark.parametrize("name", ["manifest.json", "part-00000.safetensors", "part-00001.safetensors"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "flipped"])
def test_damage_is_found_and_named(tmp_path, name, damage):
    path = write_checkpoint(tmp_path, 1, {"step": 1}, PARTS) / name
    content = bytearray(path.read_bytes())
    content[-3] ^= damage == "flipped"
    path.write_bytes({"empty": b"", "cut": content[:-9]}.get(damage, content))
    if damage == "missing":
        path.unlink()
    with pytest.raises(DamagedCheckpointError, match=name):
        open_checkpoint(path.parent)


def test_a_newer_format_is_not_taken_for_damage(tmp_path):
    with mock.patch("splatapp.formats.checkpoint.FORMAT_VERSION", 99):
        path = write_checkpoint(tmp_path, 1, {}, PARTS) / "manifest.json"
    with pytest.raises(InputError, match="Upgrade") as caught:
        open_checkpoint(path.parent)
    assert not isinstance(caught.value, DamagedCheckpointError)


def test_a_part_is_what_the_safetensors_library_writes(tmp_path):
    part = {
        "z": torch.arange(3),
        "state.größe": torch.rand(3, 4)[:, 1:],
        "b": torch.arange(3).int(),
        "a": torch.rand(3),
    }
    part |= {"wide": torch.rand(3).double(), "state.empty": torch.zeros(3, 0)}
    written = write_checkpoint(tmp_path, 1, {}, [part]) / "part-00000.safetensors"
    assert written.read_bytes() == safetensors.torch.save({name: x.contiguous() for name, x in part.items()})


def test_parts_written_at_once_give_the_same_files_and_any_of_them_can_fail(tmp_path):
    parts = [{"x": torch.rand(size)} for size in (90_000, 5, 0, 700, 3, 40)]
    one, four = (write_checkpoint(tmp_path / str(threads), 1, {}, parts, threads) for threads in (1, 4))
    assert {x.name: x.read_bytes() for x in one.iterdir()} == {x.name: x.read_bytes() for x in four.iterdir()}
    for failing in (0, 5):
        outcomes = [OSError(28, "No space left") if number == failing else {} for number in range(6)]
        disk = mock.patch("splatapp.formats.checkpoint._write_part", side_effect=outcomes)
        with disk, pytest.raises(OSError, match="No space"):
            write_checkpoint(four.parent, 2, {}, parts, 4)
        assert list(four.parent.iterdir()) == [four]
