import pytest
import yaml

from frameloom.errors import UserError
from frameloom.models.catalog import preset
from frameloom.runs.plots import front
from frameloom.runs.search import Trial, best_of, can_prune, describe_space, propose, search_space

CONFIG = preset("p2p-tiny")


def space_of(text="", *flags, only=False):
    return search_space(CONFIG, yaml.safe_load(text), flags, only=only)


def test_yaml_and_flags_change_add_and_remove():
    written = "model: {beta: {low: 1e-5, high: 1e-3, log: true}, p-skip: off}\nbatch_size: [2, 4]\nlr: 1e-4:1e-2:log"
    assert describe_space(space_of(written, "model.alpha-cpc=off", "batch-size=4,8", "model.alpha_align=0:1")) == {
        "model.beta": "1e-05:0.001:log",
        "model.alpha_align": "0:1",
        "batch_size": "4,8",
        "lr": "0.0001:0.01:log",
    }
    assert space_of("", "model.mirror=true,false", only=True) == {"model.mirror": (True, False)}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("beta=0:1", "Did you mean model.beta"),
        ("model.beta=0:1:log", "above 0"),
        ("model.beta=2:1", "low below high"),
        ("model.p_skip=0:1", "less than 1"),
        ("batch_size=1.5:8", "integer"),
        ("model.network=0:1", "Cannot search"),
        ("model.network=warp,wrap", "wrap"),
        ("lr", "NAME=VALUES"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(flag, message):
    with pytest.raises(UserError, match=message):
        space_of("", flag)


def test_proposals_start_with_the_preset_stay_inside_and_close_in():
    space, trials = space_of("", "model.p_skip=0.4:0.9", "model.latent=1:9", only=True), []
    for number in range(30):
        params = propose(CONFIG, space, trials)
        assert params == propose(CONFIG, space, trials)
        trials.append(Trial(number, params, "completed", scores=[-abs(params["model.p_skip"] - 0.8)]))
    assert trials[0].params == {"model.p_skip": 0.3, "model.latent": 4}  # outside the space, and still first
    assert all(0.4 <= t.params["model.p_skip"] <= 0.9 and t.params["model.latent"] in range(1, 10) for t in trials[1:])
    assert sum(trial.score for trial in trials[-10:]) / 10 > -0.1  # drawing at random gives -0.17


def test_only_a_trial_that_ran_to_the_end_can_win():
    trials = [
        Trial(n, {}, status, scores=[score])
        for n, (status, score) in enumerate([("completed", 1), ("pruned", 9), ("diverged", 9), ("completed", 2)])
    ]
    assert best_of(trials, higher_is_better=True).number == 3
    assert best_of(trials, higher_is_better=False).number == 0


def test_the_front_holds_what_nothing_beats_twice():
    points = [(1, 5), (2, 4), (2, 2), (3, 1), (0, 3)]
    assert front(points, higher_is_better=True) == [(3, 1), (2, 4), (1, 5)]
    assert front(points, higher_is_better=False) == [(0, 3), (2, 2), (3, 1)]


def test_no_trial_is_pruned_on_a_part_that_has_not_begun_to_train():
    quarters = {"bmbc-vimeo90k": [False, False, True], "bmbc-tiny": [True] * 3, "monkeynet-small": [True] * 3}
    assert {name: [can_prune(preset(name), quarter) for quarter in (1, 2, 3)] for name in quarters} == quarters
