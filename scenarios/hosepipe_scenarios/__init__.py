"""Failure suites for Hosepipe's pipes and graphs. They need no key and no network."""

from .model import ANSWER, SECRET, ScenarioModel
from .subject import Subject
from .suites import SUITES, check, run_suites
from .verdicts import Verdict

__all__ = ["ANSWER", "SECRET", "SUITES", "ScenarioModel", "Subject", "Verdict", "check", "run_suites"]
