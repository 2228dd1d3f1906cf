"""Past a limit, a command refuses within a cap on its memory and its processor time."""

import pickle
import struct
import zlib

import numpy as np
import pytest
from mishaps import FORKS, run_capped


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def huge_photo(folder):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 19_000, 19_000, 8, 2, 0, 0, 0))
    (folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    (folder / "t.csv").write_text("file,tags\na.png,cat")
    return "train", folder / "t.csv", "--out", folder / "run"


def many_classes(folder):
    (folder / "t.csv").write_text("file,tags\n" + "".join(f"{i}.jpg,c{i}\n" for i in range(10_001)))
    return "inspect", folder / "t.csv"


def many_proposals(folder):
    (folder / "p.pkl").write_bytes(pickle.dumps([np.zeros((100_001, 4), np.float32)] * 7))
    return "proposals", "voc_2012_val", "--from", folder / "p.pkl"


def huge_side(folder):
    return "train", "voc_2012_val", "--out", folder / "run", "INPUT.LONG_SIDE", 4480


def nested_aliases(opening, member, closing):
    lines = [f"a0: &a0 {opening}{member.format(0, 1)}{closing}"]
    for depth in range(1, 10):
        members = ", ".join(member.format(i, f"*a{depth - 1}") for i in range(9))
        lines.append(f"a{depth}: &a{depth} {opening}{members}{closing}")
    return "\n".join(lines)


def swelling_config(folder):
    (folder / "c.yaml").write_text(nested_aliases("{", "k{}: {} ", "}"))
    return "train", "voc_2012_val", "--out", folder / "run", "--config", folder / "c.yaml"


def config_based_on_itself(folder):
    (folder / "c.yaml").write_text("_BASE_: c.yaml")
    return "train", "voc_2012_val", "--out", folder / "run", "--config", folder / "c.yaml"


def swelling_names(folder):
    (folder / "data.yaml").write_text(nested_aliases("[", "{1} ", "]") + "\nnames: *a9\ntrain: .")
    return "inspect", folder / "data.yaml"


def swelling_xml(folder):
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    text = f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e10;</annotation>'
    (folder / "a.xml").write_text(text)
    (folder / "a.jpg").touch()
    return "inspect", folder


@pytest.mark.parametrize(
    "case, message",
    [
        (huge_photo, "200 megapixels"),
        (many_classes, "limit is 10,000"),
        (many_proposals, "limit is 100,000"),
        (huge_side, "limit is 2,048"),
        (swelling_config, "c.yaml"),
        (config_based_on_itself, "c.yaml"),
        (swelling_names, "names"),
        (swelling_xml, "entities"),
    ],
)
def test_the_refusal_is_quick_and_small(case, message, tmp_path):
    arguments = [str(word) for word in case(tmp_path)], tmp_path / "said"
    process = FORKS.Process(target=run_capped, args=arguments)
    process.start()
    process.join(120)
    said = (tmp_path / "said").read_text()
    assert process.exitcode == 1 and message in said and "Traceback" not in said, said[-500:]
