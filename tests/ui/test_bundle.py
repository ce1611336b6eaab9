import hashlib
import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXTENSION = ROOT / "labextension"
BUNDLE = ROOT / "tune_magic" / "ui" / "bundle"


def hash_of_sources() -> str:
    """The same as `hashSources` in `labextension/build.js`."""
    sources = [path for path in (EXTENSION / "src").rglob("*") if path.suffix in {".ts", ".css"}]
    names = [path.relative_to(EXTENSION).as_posix() for path in sources]
    digest = hashlib.sha256()
    for name in sorted([*names, "build.js", "package-lock.json", "tsconfig.json"]):
        digest.update(f"{name}\0{(EXTENSION / name).read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()


def test_the_bundle_was_built_from_the_current_sources():
    recorded = (BUNDLE / "sources.sha256").read_text().strip()
    assert recorded == hash_of_sources(), "Run `npm ci && npm run build` in labextension/."


def test_the_bundle_loads_nothing_from_the_network():
    for name in ("panel.js", "panel.css"):
        assert "://" not in (BUNDLE / name).read_text(encoding="utf-8")


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXTENSION / "package-lock.json").read_text(encoding="utf-8"))["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []
