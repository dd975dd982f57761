"""From the arguments that name a candidate and a release to the records of both, and of any further sides."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from .._checks import check_count, warn, warn_ignored
from ..data import Items, Stage
from ..identity import digest_of_content
from ..model import OF_THE_QUESTION, ModelAdapter, carried_by, overridden, settings_in, standing_in, unwrap, weights_of
from ..predictions import (
    Device,
    Layout,
    Predictor,
    RecordedPredictions,
    Recorder,
    Recording,
    collect,
    group_of,
    modules_among,
    opened,
    recorded_adapter,
    with_tables_read,
)
from ..sheets import is_table


def warn_if_numbered(reference: Predictor) -> None:
    if any(record.id_key is None for record in reference.records):
        warn(
            "The reference was recorded without `id_key`, so items are matched by their numbers. That is right only "
            "for the same data in the same order."
        )


def warn_if_not_drawn(draws: int | None, recording: Recording) -> None:
    if (draws or 1) > 1 and recording.lead.model.second_draw is None:
        warn_ignored("draws", "no second pass over `data` gives the same items with other outputs")


def _digest_of_weights(side: Predictor) -> str:
    digests = []
    for source in side.live:
        with standing_in(unwrap(source.model), source.weights):
            digests.append(digest_of_content(weights_of(source.model)))
    return digest_of_content(sorted(digests))


def with_provenance(record: RecordedPredictions, side: Predictor, items: Items) -> RecordedPredictions:
    names = ", ".join(dict.fromkeys(type(unwrap(source.model)).__name__ for source in side.live))
    made_from = {"model": names, "weights": _digest_of_weights(side), "data": type(items.source).__name__}
    return replace(record, made_at=datetime.now(UTC), made_from=made_from)


def _entries(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def tables_read(
    givens: dict[str, Any], layout: Layout, adapter: ModelAdapter | None, theirs: ModelAdapter | None
) -> Any:
    """A table answers the question that the adapters, or else a record or model beside it, have settled."""
    if not any(is_table(entry) for given in givens.values() for entry in _entries(given)):
        return givens
    others = [(name, each) for name, given in givens.items() for each in _entries(given) if not is_table(each)]
    entries = [entry for name, each in others for entry in opened(each, name)]
    owns = (recorded_adapter(e) if isinstance(e, RecordedPredictions) else carried_by(e) for e in entries)
    own = next(filter(None, owns), None)
    own = own and ModelAdapter(**settings_in(own, (*OF_THE_QUESTION, "class_names", "ignore_index")))
    ours = overridden(own, adapter)
    adapters = [ours if name == "candidate" else overridden(ours, theirs) for name in givens]
    return dict(zip(givens, with_tables_read(list(givens.values()), layout, adapters), strict=True))


def _like_the_release(model: Predictor, release: Predictor) -> Predictor:
    """The model behind a record has that record's classes. One with other weights would give wrong causes."""
    for record in release.records[:1]:
        recorded = record.made_from.get("weights")
        if recorded and not model.records and len(release.sources) == 1 and recorded != _digest_of_weights(model):
            warn("`reference_model` has other weights than the recorded model, so the cause 'data' includes that too.")
        names = record.class_names if record.output_index is None and not record.names_are_guessed else None
        named = (
            replace(s, adapter=replace(s.adapter, class_names=s.adapter.class_names or names)) for s in model.sources
        )
        return replace(model, sources=list(named))
    return model


def recorded_sides(
    candidate: Any,
    reference: Any,
    further: Mapping[str, Any],
    data: Any,
    layout: Layout,
    adapter: ModelAdapter | None,
    reference_adapter: ModelAdapter | None,
    *,
    stage: Stage | None,
    device: Device,
    draws: int | None,
    is_served: bool = False,
) -> Recording:
    """The ``further`` sides are read like the reference. What ``is_served`` will be kept as a record."""
    if draws is not None:
        check_count("draws", draws)
    given = {"candidate": candidate, "reference": reference, **further}
    read = tables_read(given, layout, adapter, reference_adapter)
    candidate, reference, *_ = read.values()
    new = Predictor.of(candidate, "candidate", adapter, like=modules_among(*list(read.values())[1:]), device=device)
    if not new.live:  # a record is read as it was made, and `adapter` is for the models that run
        new = replace(Predictor.of(new.records, "candidate"), adapter=adapter)
    sides = [new, new.other(reference, "reference", reference_adapter, device=device)]
    for name in further:
        side = new.other(read[name], name, reference_adapter, like=modules_among(reference), device=device)
        sides.append(_like_the_release(side, sides[1]) if name == "reference_model" else side)
        if name == "retrainings" and side.num_models < 2:
            raise ValueError("`retrainings` needs at least two models, to tell how much a seed's change varies.")
    warn_if_numbered(sides[1])
    running, records = next((side for side in sides if side.live), None), sides[1].records + new.records
    recorded_groups = {name for record in records for name in record.groups}
    names = [name for name in layout.names("groups") if name not in recorded_groups]
    if running is None:
        unused: dict[str, Any] = {"stage": stage, "device": device, "draws": draws}
        unused |= {"id_key": layout.id_key, "adapter": adapter} if read is given else {}
        for name in (name for name, value in unused.items() if value is not None):
            warn_ignored(name, "all predictions are recorded already")
        if names and read is not given:
            raise ValueError(f"`groups` names {names[0]!r}, which is a column of neither side.")
        if names:
            warn_ignored("groups", "all predictions are recorded already")
    elif not new.live and adapter is not None and reference_adapter is not None and read is given:
        warn_ignored("adapter", "the candidate is recorded, and the reference has `reference_adapter`")

    record = next(iter(records), None)
    items = Items(data, stage or (record.stage if record else "test"))
    recorder = Recorder(
        sides,
        items,
        None if running is None and read is not given else layout.id_key,
        mask=record.mask if record and stage is None else None,
        describe=lambda found, batch: {name: group_of(found, name) for name in names},
        is_kept=is_served,
    )
    twice = None if is_served else running
    (recording,) = collect(items, recorder, draws=draws or (record.draws if record else 1), twice=twice)
    warn_if_not_drawn(draws if twice else None, recording)
    if not (is_served and new.live):
        return recording
    first, *others = recording.sides[0]
    noted = replace(first, model=with_provenance(first.model, new, items))
    return replace(
        recording,
        sides=[[noted, *others], *recording.sides[1:]],
        lead=noted if recording.lead is first else recording.lead,
    )
