"""The wire format, shared by the client and the service."""

from .base import RunName, explain
from .failures import STATUS, Failure, Problem
from .group import (
    Alert,
    CriterionRewards,
    Diagnostics,
    Group,
    Groups,
    LeftOut,
    Mode,
    Progress,
    Result,
    Results,
    RunVersion,
    Split,
    Stage,
    Usage,
)
from .history import Evaluation, History, ProgressPoint, Sample, SampleSummary, StepSummary
from .messages import Function, Message, TextOrChat, Tool, ToolCall
from .reasoning import Reasoning, message_answer, without_reasoning
from .rubric import Criterion, Rubric
from .run import Amendment, AmendmentRecord, CriterionWeight, Rewind, Run, RunSettings, StageAction, Start
from .service import Health, JudgeActivity, JudgeInfo

__all__ = [
    "STATUS",
    "Alert",
    "Amendment",
    "AmendmentRecord",
    "Criterion",
    "CriterionRewards",
    "CriterionWeight",
    "Diagnostics",
    "Evaluation",
    "Failure",
    "Function",
    "Group",
    "Groups",
    "Health",
    "History",
    "JudgeActivity",
    "JudgeInfo",
    "LeftOut",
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
    "RunVersion",
    "Sample",
    "SampleSummary",
    "Split",
    "Stage",
    "StageAction",
    "Start",
    "StepSummary",
    "TextOrChat",
    "Tool",
    "ToolCall",
    "Usage",
    "explain",
    "message_answer",
    "without_reasoning",
]
