"""The public names, constants and signatures of both releases. The records are never regenerated."""

import dataclasses
import inspect
from functools import cached_property
from importlib import import_module
from pkgutil import resolve_name

import pytest

from release.pins import plain, recorded

FOLDERS = {"e21cc8e": ".", "ba61f94": "ba61f94"}  # the later records hold only the entries that are new or have grown
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def public(path):
    """``"study:StudyResult.links"``, below the package."""
    return resolve_name(f"lightning_gnnstab.{path}")


def entries(file):
    for release, folder in FOLDERS.items():
        for path, released in recorded(f"{folder}/{file}").items():
            yield pytest.param(path, released, id=f"{release}-{path}")


def spelled(parameter):
    return parameter.name if parameter.default is parameter.empty else f"{parameter.name}={parameter.default!r}"


@pytest.mark.parametrize(("package", "names"), entries("names"))
def test_a_package_exports_its_names(package, names):
    module = import_module(package)
    assert set(names) <= set(module.__all__)
    assert [name for name in names if not hasattr(module, name)] == []


def test_a_name_is_one_object_at_all_its_paths():
    first = {}
    for package, names in (entry.values for entry in entries("names")):
        for name in names:
            found = getattr(import_module(package), name)
            assert first.setdefault(name, found) is found, f"{package}.{name}"


@pytest.mark.parametrize(
    "name", ["core", "stability", "explanation", "callbacks", "study", "report", "zoo", "training"]
)
def test_a_package_is_an_attribute_of_the_top_level(name):
    assert getattr(import_module("lightning_gnnstab"), name) is import_module(f"lightning_gnnstab.{name}")


@pytest.mark.parametrize(("path", "released"), entries("constants"))
def test_a_constant_keeps_its_value(path, released):
    found = plain(public(path))
    assert (found[: len(released)] if path.endswith("SCORES") else found) == released


@pytest.mark.parametrize(("path", "released"), entries("classes"))
def test_a_class_keeps_its_bases_and_members(path, released):
    cls = public(path)
    for base in released.get("bases", []):
        assert issubclass(cls, resolve_name(base)), base
    for name in released.get("methods", []):
        assert callable(getattr(cls, name)), name
    for name in released.get("properties", []):
        assert isinstance(getattr(cls, name), property | cached_property), name
    for name, value in released.get("attributes", {}).items():
        assert getattr(cls, name) == value, name
    if fields := released.get("fields"):
        assert [field.name for field in dataclasses.fields(cls)][: len(fields)] == fields


@pytest.mark.parametrize(("path", "released"), entries("signatures"))
def test_a_signature_takes_every_released_call(path, released):
    """What went through ``**options`` is tested by calling, in ``test_options``."""
    parameters = [p for p in inspect.signature(public(path)).parameters.values() if p.kind not in VARIADIC]
    positional, keywords = released.get("positional", []), released.get("keywords", [])
    leading, rest = parameters[: len(positional)], parameters[len(positional) :]
    assert len(leading) == len(positional)
    for found, earlier in zip(leading, positional, strict=True):  # a required one may gain a default
        assert found.kind is found.POSITIONAL_OR_KEYWORD and earlier in (spelled(found), found.name)
    assert set(keywords) <= {spelled(p) for p in rest if p.kind is p.KEYWORD_ONLY}
    assert [p.name for p in rest if spelled(p) not in keywords and p.default is p.empty] == []
