"""Bugs that are patched into the actors, for the simulation to catch."""

from ganymede.sim.campaign import run_seeds

SEEDS_IN_CI = 1000


class Bugs:
    def __init__(self, part):
        self.rules = {}
        self._part = part

    def planted(self, *rules):
        """Marks a function that plants a bug, which must break one of these rules."""

        def add(plant):
            self.rules[plant] = rules
            return plant

        return add

    def is_caught(self, plant):
        return any(
            summary.broken_rule in self.rules[plant] for summary in run_seeds(self._part, SEEDS_IN_CI, {})
        )


def wrap(patch, owner, name, replacement):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: replacement(original, *arguments))
