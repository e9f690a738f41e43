"""The wire format, shared by the client and the service."""

from .base import RunName, explain
from .failures import STATUS, Failure, Problem
from .group import (
    Alert,
    CriterionRewards,
    Diagnostics,
    Group,
    Groups,
    Mode,
    Progress,
    Result,
    Results,
    Split,
    Stage,
    Usage,
)
from .history import History, ProgressPoint, Sample, SampleSummary, StepSummary
from .messages import Message, TextOrChat
from .rubric import Criterion, Rubric
from .run import CriterionWeight, Reasoning, Rewind, Run, RunSettings, StageAction
from .service import Health, JudgeActivity, JudgeInfo

__all__ = [
    "STATUS",
    "Alert",
    "Criterion",
    "CriterionRewards",
    "CriterionWeight",
    "Diagnostics",
    "Failure",
    "Group",
    "Groups",
    "Health",
    "History",
    "JudgeActivity",
    "JudgeInfo",
    "Message",
    "Mode",
    "Problem",
    "Progress",
    "ProgressPoint",
    "Reasoning",
    "Result",
    "Results",
    "Rewind",
    "Rubric",
    "Run",
    "RunName",
    "RunSettings",
    "Sample",
    "SampleSummary",
    "Split",
    "Stage",
    "StageAction",
    "StepSummary",
    "TextOrChat",
    "Usage",
    "explain",
]
