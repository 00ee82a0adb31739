"""A synthetic cohort: brains made from the MNI template, at several sites and over several visits."""

from ad2a.data.synth.cohort import synthesise

__all__ = ["synthesise"]
