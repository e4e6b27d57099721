from collections import Counter

import pytest

from genrecon.engine.schedule import Claim, FairShare, choose


def test_owners_get_equal_time_however_long_their_turns_and_whenever_they_came():
    shares, spent, turns = FairShare(), Counter(), {"ann": 0.1, "bo": 0.01}
    shares.keep(["ann"])
    shares.charge("ann", 1000)
    for _ in range(500):
        shares.keep(turns)
        owner = shares.next(turns)
        shares.charge(owner, turns[owner])
        spent[owner] += turns[owner]
    assert spent["ann"] == pytest.approx(spent["bo"], abs=0.11)


def test_a_crowd_fills_its_own_batch_and_little_of_anothers():
    waiting = [*(Claim("ann", 4, 1, 1) for _ in range(36)), Claim("bo", 4, 1, 1)]
    for owner, wanted in (("ann", {"ann": 16}), ("bo", {"bo": 1, "ann": 2})):
        assert Counter(each.owner for each in choose(waiting, lambda each: each, 64, owner, 0)) == wanted


def test_a_long_turn_begins_only_when_the_other_owner_is_that_far_ahead():
    share, order = FairShare(), []
    for _ in range(25):
        share.keep(["long", "short"])
        order.append(share.next(["long", "short"]))
        share.charge(order[-1], 1.0 if order[-1] == "long" else 0.09)
    assert [turn for turn, owner in enumerate(order) if owner == "long"] == [0, 23]
