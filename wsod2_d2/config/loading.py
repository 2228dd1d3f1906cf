"""Loading, changing and storing a config."""

import difflib
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import yaml
from detectron2.config import CfgNode, get_cfg

from wsod2_d2.config.checks import SCHEDULE_IN_EPOCHS, check_values
from wsod2_d2.config.keys import add_keys
from wsod2_d2.config.upgrade import upgraded_config
from wsod2_d2.errors import UserError

_MOST_ALIASES = 30
_STAGE_PREFIX = re.compile(r"^WSOD\.STAGES\.(WSDDN|HEAT|BOXES|ESTIMATE)\.")
# Keys that say where and how fast a run goes, and not what comes of it.
MACHINE_KEYS = (
    "OUTPUT_DIR",
    "MODEL.DEVICE",
    "DATALOADER.NUM_WORKERS",
    "SOLVER.IMS_PER_PASS",
    "SOLVER.CHECKPOINT_PERIOD",
    "WSOD.CACHE_DIR",
    "WSOD.NETWORK.ONNX_RUNTIME",
)


class _LocalFile(CfgNode):
    """Detectron2's own opener would follow a URL in _BASE_."""

    @classmethod
    def _open_cfg(cls, filename: str) -> BinaryIO:
        text = Path(filename).read_bytes()
        # Aliases of aliases let a few lines stand for gigabytes.
        if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)) > _MOST_ALIASES:
            raise yaml.YAMLError(f"it has more than {_MOST_ALIASES} aliases")
        return io.BytesIO(text)


def shipped_configs() -> Path:
    """Inside the package when installed from a wheel, and beside it in a clone."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def flatten(node: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"A": {"B": (1, 2)}} -> {"A.B": [1, 2]}."""

    def items() -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, dict):
                yield from flatten(value, f"{prefix}{key}.").items()
            else:
                yield f"{prefix}{key}", list(value) if isinstance(value, tuple) else value

    return dict(items())


def find_config(name: str) -> Path:
    """A file, or a shipped config by its name."""
    shipped = _shipped(name)
    return shipped if shipped.is_file() and not Path(name).is_file() else Path(name)


def get_config_file(name: str) -> str:
    """The path of a packaged config, such as "wsod2_voc.yaml", as in Detectron2's model zoo."""
    path = _shipped(name)
    if not path.is_file():
        raise UserError(f"No packaged config is called {name!r}. {_what_is_shipped()}")
    return str(path)


def _shipped(name: str) -> Path:
    return shipped_configs() / f"{name.removesuffix('.yaml')}.yaml"


def _what_is_shipped() -> str:
    names = sorted(file.name for file in shipped_configs().glob("[a-z]*.yaml"))
    return f"{shipped_configs()} has: {', '.join(names)}"


def pairs(overrides: Sequence[Any]) -> dict[str, Any]:
    if len(overrides) % 2:
        raise UserError(f"Overrides come in KEY VALUE pairs, and go last: {list(overrides)}")
    return dict(zip(overrides[::2], overrides[1::2], strict=True))


def own_values(path: Path) -> dict[str, Any]:
    """What a config file itself sets, without its base."""
    values = flatten(yaml.safe_load(path.read_bytes()))
    return {key: value for key, value in values.items() if key != "_BASE_"}


def load_config(path: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """A config file with KEY VALUE overrides, checked. No code in it is ever run."""
    if not Path(path).is_file():
        raise UserError(f"No config file at {str(path)!r}. {_what_is_shipped()}")
    try:
        values = flatten(_LocalFile.load_yaml_with_base(str(path), allow_unsafe=False))
    except (yaml.YAMLError, OSError, AttributeError, AssertionError, UnicodeError) as error:
        raise UserError(f"{path} is not a readable config: {error}") from None
    except RecursionError:
        raise UserError(f"{path} refers to itself, through _BASE_ or an alias.") from None
    if run_format := _run_format(Path(path)):
        values = upgraded_config(values, run_format)
    cfg = get_cfg()
    add_keys(cfg)
    return changed(changed(cfg, values), pairs(overrides))


def _run_format(path: Path) -> int | None:
    """If `path` is a run's own config, that run's format."""
    manifest = path.with_name("run.json")
    if path.name != "config.yaml" or not manifest.is_file():
        return None
    try:
        return int(json.loads(manifest.read_bytes())["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{manifest} is damaged: {error!r}") from None


def changed(cfg: CfgNode, values: dict[str, Any]) -> CfgNode:
    """A frozen, checked copy of `cfg` with new values for some dotted keys."""
    if cfg.SOLVER.EPOCHS and "SOLVER.MAX_ITER" in values and "SOLVER.EPOCHS" not in values:
        raise UserError(SCHEDULE_IN_EPOCHS)
    cfg = cfg.clone()
    cfg.defrost()
    known = flatten(cfg)
    for key, value in values.items():
        plain = _STAGE_PREFIX.sub("", key)
        if plain not in known:
            close = difflib.get_close_matches(plain, known, n=1)
            raise UserError(f"Unknown key {key}." + "".join(f" Did you mean {c}?" for c in close))
        _assign(cfg, key, value, known[plain])
    cfg.freeze()
    check_values(flatten(cfg))
    return cfg


def stage_config(cfg: CfgNode, stage: str) -> CfgNode:
    """`cfg` with the keys under WSOD.STAGES.<stage> in force. MODEL.WEIGHTS is not passed on."""
    return changed(cfg, {"MODEL.WEIGHTS": ""} | flatten(cfg.WSOD.STAGES.get(stage, {})))


def values_under(cfg: CfgNode, prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in flatten(cfg).items() if key.startswith(prefixes)}


def _assign(cfg: CfgNode, key: str, value: Any, current: Any) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        cfg = cfg.setdefault(parent, CfgNode())
    # A folder called 2024 stays text, 1 serves for 1.0, and one value serves for a list of one.
    decoded = value if isinstance(current, str) else CfgNode._decode_cfg_value(value)
    if isinstance(current, bool) and isinstance(decoded, str):
        decoded = {"true": True, "false": False}.get(decoded.lower(), decoded)
    elif isinstance(current, float) and type(decoded) is int:
        decoded = float(decoded)
    elif isinstance(current, list):
        decoded = tuple(decoded) if isinstance(decoded, list | tuple) else (decoded,)
    if current is not None and type(decoded) is not (
        tuple if isinstance(current, list) else type(current)
    ):
        raise UserError(f"{key} takes a value like {current!r}, not {value!r}.")
    cfg[name] = decoded


def to_yaml(cfg: CfgNode) -> str:
    """All of our keys, and those of Detectron2's that were changed: its builds differ in keys."""
    defaults = flatten(get_cfg())
    tree: dict[str, Any] = {}
    for key, value in flatten(cfg).items():
        if key not in defaults or value != defaults[key]:
            *parents, name = key.split(".")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = value
    return yaml.safe_dump(tree, allow_unicode=True)
