"""The text that Claude's weights are fitted to: code, tool output and prose from Debian 12 packages."""

import base64
import difflib
import gettext
import gzip
import io
import json
import random
import re
import subprocess
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGES = (
    "bash-completion cmake-data emacs-el erlang-src fortunes git-doc gnome-user-docs golang-1.19-src "
    "libhugs-base-bundled libpython3.11-stdlib libruby3.1 libstdc++-12-dev lua-penlight mediawiki nim "
    "node-typescript nodejs-doc octave-common openjdk-17-source perl-modules-5.36 postgresql-15 python3-botocore "
    "python3-django rust-src tcllib wesnoth-1.16-data"
)

#: Kilobytes to take from the files with each suffix.
_CODE = (
    "py:1600 js:900 ts:600 go:800 rs:800 java:800 php:600 rb:600 h:500 c:400 tcc:200 pm:400 el:400 erl:400 hs:400 "
    "nim:400 tcl:300 lua:300 m:300 sql:300 sh:200 cmake:200 css:200 html:300 xml:200 s:100 cfg:100 "
    "md:1500 rst:600 txt:600 stderr:200 toml:100 yml:100 csv:100 svg:50"
)
_KB_A_LANGUAGE = 70
_KB_OF_ENGLISH = 1500
_PASSAGE = 140
_MARKUP = re.compile(r"\{\{.*?\}\}+|\[\[.*?\]\]|<.*?>|[$%]\(?[\w|.]+\)?|https?://\S+|^\w+\^")


def fetch(folder: Path) -> None:
    for package in PACKAGES.split():
        if not (folder / package).exists():
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
            (archive,) = folder.glob("*.deb")
            subprocess.run(["dpkg-deb", "--extract", archive, folder / package], check=True)
            archive.unlink()


def passages(folder: Path) -> Iterator[tuple[str, str]]:
    """Short passages, each with the kind of text that it is. The same packages give the same passages."""
    chance = random.Random(0)
    files: dict[str, list[Path | zipfile.Path]] = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_symlink():
            files[path.name.removesuffix(".gz").rpartition(".")[2]].append(path)
    (java,) = (zipfile.ZipFile(str(path)) for path in files["zip"] if path.name == "src.zip")
    files["java"] = [zipfile.Path(java, name) for name in java.namelist() if name.endswith(".java")]

    for suffix, kilobytes in (share.split(":") for share in _CODE.split()):
        yield from _sample("code", _excerpts(files[suffix], chance), int(kilobytes))
    yield from _sample("code", _excerpts(sorted(folder.glob("bash-completion/**/completions/*")), chance), 200)
    sources = [path for suffix in ("py", "ts", "js", "go", "rs", "md") for path in files[suffix][:1500]]
    yield from _sample("tool output", (_as_tool_output(text, chance) for text in _excerpts(sources, chance)), 1800)
    yield from _sample("tool output", _json_texts(files["json"], chance), 1500)
    yield from _sample("tool output", _listings(folder, chance), 600)
    fortunes = [path for path in sorted(folder.glob("fortunes/usr/share/games/fortunes/*")) if not path.suffix]
    yield from _sample("prose", _excerpts(fortunes, chance), 600)
    for language, sentences in sorted(_sentences(files).items()):
        ordered = sorted(sentences)
        chance.shuffle(ordered)
        # Whole sentences first: a label or a menu entry is not like running text.
        ordered.sort(key=lambda sentence: len(sentence.encode()) < 70)
        pairs = map(chance.choice(" \n").join, zip(ordered[::2], ordered[1::2], strict=False))
        yield from _sample("prose", pairs, _KB_OF_ENGLISH if language == "en" else _KB_A_LANGUAGE)


def _sample(kind: str, texts: Iterable[str], kilobytes: int) -> Iterator[tuple[str, str]]:
    seen, left = set(), kilobytes * 1000
    for text in texts:
        for match in re.finditer(rf"(?s)\S.{{0,{_PASSAGE}}}\S{{0,{_PASSAGE}}}", text):
            if (passage := match[0].rstrip()) not in seen:
                seen.add(passage)
                left -= len(passage.encode())
                yield kind, passage
        if left <= 0:
            return


def _read(path: Path | zipfile.Path) -> str:
    try:
        data = path.read_bytes()
        return (gzip.decompress(data) if path.name.endswith(".gz") else data).decode()
    except (OSError, UnicodeDecodeError):
        return ""


def _excerpts(paths: list[Path | zipfile.Path], chance: random.Random) -> Iterator[str]:
    """A little of many files, so that no large one dominates."""
    for _ in range(8):
        for path in chance.sample(paths, len(paths)):
            text = _read(path)
            start = text.find("\n", chance.randrange(max(1, len(text) - 2000))) + 1
            excerpt = text[start : start + 2000]
            yield excerpt.replace("\n", "\r\n") if chance.random() < 0.02 else excerpt


def _as_tool_output(text: str, chance: random.Random) -> str:
    """Code as agents see it: with line numbers, as a diff, or as a string in JSON."""
    lines = text.splitlines(keepends=True)
    match chance.randrange(5):
        case 0:
            return json.dumps({"content": text}, ensure_ascii=False)
        case 1:
            return "".join(difflib.unified_diff(*([x for x in lines if chance.random() < 0.7] for _ in "ab")))
    form = chance.choice(["{:6}\t{}", "{:6}→{}", "{}\t{}", "{}:{}", "{}: {}", "{:4} | {}"])
    return "".join(form.format(*numbered) for numbered in enumerate(lines, chance.choice([1, 1, 80, 300, 1200])))


def _json_texts(paths: list[Path | zipfile.Path], chance: random.Random) -> Iterator[str]:
    paths = [path for path in paths if "i18n" not in str(path)]
    for path in chance.sample(paths, len(paths)):
        try:
            value = json.loads(_read(path))
        except ValueError:
            continue
        text = json.dumps(value, **chance.choice([{}, {"indent": 2}, *[{"separators": (",", ":")}] * 2]))
        start = chance.randrange(max(1, len(text) - 2500))
        yield text[start : start + 2500]


def _listings(folder: Path, chance: random.Random) -> Iterator[str]:
    """Paths, sizes, times, ids and hashes, as shell commands and logs print them."""
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*"))
    while True:
        start, number = chance.randrange(len(paths)), chance.randrange
        form = chance.choice(
            [
                "/{path}",
                "./{path}",
                "-rw-r--r--  1 user staff {size:7} Mar {day:2} {time} {path.name}",
                "2025-03-{day:02}T{time}:{day:02}.{size}Z INFO {path.stem} id={id}",
                "│   ├── {path.name}",
                "{id.hex}  {path.name}",
                "| {path.stem} | {size:,} | {day}.{size}% | {emoji} |",
                "{path.stem}: {key}",
            ]
        )
        yield "\n".join(
            form.format(
                path=path,
                size=number(10 ** number(2, 7)),
                day=number(1, 29),
                time=f"{number(24):02}:{number(60):02}",
                id=uuid.UUID(int=chance.getrandbits(128)),
                emoji=chr(chance.choice([number(0x1F300, 0x1F650), number(0x2600, 0x27C0)])),
                key=base64.b64encode(chance.randbytes(45)).decode(),
            )
            for path in paths[start : start + 8]
        )


def _sentences(files: dict[str, list[Path | zipfile.Path]]) -> dict[str, set[str]]:
    """Translated messages and help pages, by language, without their markup."""
    found: dict[str, set[str]] = defaultdict(set)

    def add(language: str, texts: Iterable[object]) -> None:
        plain = (" ".join(_MARKUP.sub("", text).split()) for text in texts if isinstance(text, str))
        found[language.lower().replace("_", "-")].update(text for text in plain if len(text) > 12)

    for path in files["json"]:
        if "/i18n/" in str(path) and path.stem != "qqq":
            add(path.stem, json.loads(_read(path) or "{}").values())
    for path in files["mo"]:
        try:
            catalog = gettext.GNUTranslations(io.BytesIO(path.read_bytes()))._catalog
        except ValueError:
            continue
        catalog.pop("", None)
        add(path.parent.parent.name, catalog.values())
        add("en", catalog)
    for path in files["page"]:
        paragraphs = re.findall(r"(?s)<p>(.*?)</p>", _read(path))
        add(path.parent.parent.name.replace("C", "en"), (re.sub(r"(?s)<.*?>", "", text) for text in paragraphs))
    # An untranslated message is left in English.
    return {language: texts if language == "en" else texts - found["en"] for language, texts in found.items()}
