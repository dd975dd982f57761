"""What a user reads from each kind of result, without its prose."""


def groups(found):
    return [[group.low, group.high, group.summary.num_items, means(group.summary)] for group in found]


def means(summary):
    return {name: estimate.mean for name, estimate in summary.estimates.items()}


def verdicts(found):
    return {verdict.what: [verdict.value, verdict.limit, verdict.passed] for verdict in found}


def change(comparison):
    counts = ("num_matched", "num_new", "num_vanished", "num_unlabelled", "num_invalid")
    names = (*counts, "summary", "main_measure", "new_ids", "vanished_ids")
    return {name: getattr(comparison, name) for name in names}


def whole_change(comparison):
    by_group = {name: comparison.by_group(name, 2) for name in comparison.group_names}
    return change(comparison) | {
        "groups": {name: {key: means(own) for key, own in found.items()} for name, found in by_group.items()},
        "noise": [comparison.seed_noise, comparison.exceeds_seed_noise],
        "frame": comparison.to_frame(),
        "changed": comparison.changed(),
    }


def stability(result):
    return {
        "estimates": result.summary.estimates,
        "main_measure": result.main_measure,
        "decision": result.decision,
        "decisions": result.decisions[:, :6],
        "worst": result.worst(2),
        "by_statistic": {name: groups(result.by_statistic(name, 2)) for name in result.statistics},
        "ensemble_sizes": result.ensemble_sizes(),
        "frame": result.to_frame().head(4),
    }


def table(found):
    names = ("ids", "level", "on", "perturb", "task", "consensus", "num_members", "member_values", "member_lifts")
    return {name: getattr(found, name) for name in names} | {"frame": found.to_frame()}


def remedies(result):
    """All but the seconds."""
    tried = {each.name: {key: v for key, v in vars(each).items() if key != "seconds"} for each in result.remedies}
    names = ("measure", "budget", "quality", "max_quality_drop", "has_release", "release_quality")
    choices = {"chosen": result.chosen and result.chosen.name, "steadiest": result.steadiest.name}
    return {name: getattr(result, name) for name in names} | choices | {"remedies": tried}
