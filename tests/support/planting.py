"""Bugs that are patched into the actors, for the simulation to catch."""

from ganymede.sim.campaign import summarize

SEEDS_IN_CI = 1000


class Bugs:
    def __init__(self, part):
        self.rules = {}
        self._part = part
        self._likeliest = {}

    def planted(self, *rules, seed=0):
        """Marks a function that plants a bug, which must break one of these rules. `seed` is tried first."""

        def add(plant):
            self.rules[plant], self._likeliest[plant] = rules, seed
            return plant

        return add

    def is_caught(self, plant):
        return self.catching_seed(plant) is not None

    def catching_seed(self, plant):
        seeds = sorted(range(SEEDS_IN_CI), key=lambda seed: seed != self._likeliest[plant])
        return next((n for n in seeds if summarize(self._part, {}, n).broken_rule in self.rules[plant]), None)


def wrap(patch, owner, name, replacement):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: replacement(original, *arguments))
